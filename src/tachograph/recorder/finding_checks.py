"""`--on-finding`: has the verdict worked out now and then, by a process that the job never waits for."""

from __future__ import annotations

import glob
import json
import os
import signal
import threading
import time
from contextlib import suppress
from typing import Any, NamedTuple

from tachograph.common.units import MIB, format_size
from tachograph.record import layout
from tachograph.system import linux

_MIN_GAP_SECONDS = 2
_GAP_PER_CPU_SECOND, _URGENT_GAP_PER_CPU_SECOND = 100, 10  # so checks take 1% of a core
_MAX_RUNNING = 3  # each may be waiting for a slow hook
_LAST_CHECK_SECONDS, _POLL_SECONDS = 5, 0.02
# A check's own size, which grows with the run.
_MIN_ROOM_BYTES, _MAX_ROOM_BYTES, _ROOM_PER_SECOND = 64 * MIB, 256 * MIB, 10_000
_NEWS = b'"event":"warning"', b'"event":"hung"', b'"event":"oom_counted"', b'"event":"kernel_oom_kill"'


class FindingHook(NamedTuple):
    """What to run, and for which run."""

    checker: list[str]  # the command of `cli/findings.py`
    command: str
    run_folder: str
    workdir: str | None = None


class FindingChecks:
    """Call `poll` every second or so, and `finish` once the job's end is recorded."""

    def __init__(self, hook: FindingHook) -> None:
        self._hook = hook
        self._running: set[int] = set()
        self._began = self._checked_at = time.monotonic()
        self._cost = 0.0
        self._offsets: dict[str, int] = {}
        self._has_news = self._has_warned = False
        self._is_over = threading.Event()

    def poll(self, room: int | None = None) -> None:
        """`room` is what is left under a memory limit that a check would share with the job."""
        self._reap()
        now, self._has_news = time.monotonic(), self._read_news() or self._has_news
        gap = self._cost * (_URGENT_GAP_PER_CPU_SECOND if self._has_news else _GAP_PER_CPU_SECOND)
        has_room = len(self._running) < _MAX_RUNNING and (room is None or room >= self._needed_bytes())
        if has_room and now - self._checked_at >= max(gap, 0 if self._has_news else _MIN_GAP_SECONDS):
            self._checked_at, self._has_news = now, False
            self.check()

    def warning(self, room: int | None) -> str | None:
        """Says, once in a run, that the user may not hear of a finding."""
        if self._has_warned or room is None or room >= (needed := self._needed_bytes()):
            return None
        self._has_warned = True
        return (
            f"--on-finding is paused while less than {format_size(needed)} of memory is left, "
            "since looking for findings could get the job killed. It looks again when the job ends."
        )

    def in_background(self) -> FindingChecks:
        """Has a thread poll until `finish`."""

        def keep_polling() -> None:
            while not self._is_over.wait(1):
                self.poll()

        threading.Thread(target=keep_polling, daemon=True).start()
        return self

    def check(self) -> None:
        with suppress(OSError):
            log = layout.open_private(os.path.join(self._hook.run_folder, layout.HOOK_LOG))
            # Not an argument, since a webhook's address is a secret.
            given = linux.memory_file(json.dumps(self._hook._asdict()).encode())
            streams = [(os.POSIX_SPAWN_DUP2, fd, stream) for stream, fd in enumerate((given, log, log))]
            os.set_inheritable(given, False)
            # A group and not a session, which a Python built for an old glibc cannot spawn.
            apart: dict[str, Any] = {"setpgroup": 0, "setsigmask": [], "setsigdef": [signal.SIGPIPE]}
            checker = self._hook.checker
            try:
                self._running.add(
                    os.posix_spawn(checker[0], checker, os.environ, file_actions=streams, **apart)
                )
            finally:
                os.close(given)
                os.close(log)

    def finish(self) -> None:
        """Checks once more. A hook that takes longer than a few seconds is left to go on."""
        self._is_over.set()
        self.check()
        deadline = time.monotonic() + _LAST_CHECK_SECONDS
        while self._running and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            self._reap()

    def _needed_bytes(self) -> int:
        grown = round(_ROOM_PER_SECOND * (time.monotonic() - self._began))
        return min(_MAX_ROOM_BYTES, _MIN_ROOM_BYTES + grown)

    def _reap(self) -> None:
        for pid in list(self._running):
            try:
                ended, _, usage = os.wait4(pid, os.WNOHANG)
            except ChildProcessError:
                self._running.discard(pid)
                continue
            if ended:
                self._running.discard(pid)
                self._cost = usage.ru_utime + usage.ru_stime

    def _read_news(self) -> bool:
        added = b""
        for path in glob.glob(
            f"{glob.escape(self._hook.run_folder)}/{layout.RECORDERS}/*/sampler{layout.EVENTS_SUFFIX}"
        ):
            with suppress(OSError), open(path, "rb") as file:
                file.seek(self._offsets.get(path, 0))
                added += file.read()
                self._offsets[path] = file.tell()
        return any(sign in added for sign in _NEWS)
