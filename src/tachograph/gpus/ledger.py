"""Who holds what, and who waits: a file for each request, which only its owner writes.

A file is lines of JSON, of which the last valid one counts. It is appended to and never replaced, so no
listing can miss it. It is valid while its lock is held, or while a process that it names is alive.
"""

from __future__ import annotations

import fcntl
import json
import os
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from tachograph.common.units import DAY
from tachograph.gpus import pids, state
from tachograph.gpus.grant import Grant, Portion, Request
from tachograph.system import procfs

WAITING, CLAIMING, HELD = "waiting", "claiming", "held"

_SUFFIX = ".share"
_TAIL_BYTES = 32768
_MAX_SILENT_SECONDS = 10  # a request that is suspended in the queue must not hold up the rest
_MAX_FOREIGN_SILENT_SECONDS = DAY  # for a file of another container, whose pids we cannot check
_MAX_CACHED_ENTRIES = 1024  # a request reads them all at least twice, and few change
_MAX_NUMBER = 1 << 62


class LedgerEntry(NamedTuple):
    """One request as its file has it: waiting, claiming or held."""

    path: str
    uid: int
    name: str
    run: str
    stage: str
    arrived: float  # on the clock that starts at boot
    request: Request
    allowed: list[str]
    portions: tuple[Portion, ...]
    outside: dict[str, int]  # by UUID, the memory that was in use outside tacho when the share was taken
    mps_pipe: str | None
    processes: dict[int, int]  # start times by pid; the job's processes descend from these
    is_foreign: bool = False  # it is in another container, so it has no pids here

    def living_pids(self) -> list[int]:
        return [pid for pid, start_ticks in self.processes.items() if pids.is_alive(pid, start_ticks)]

    @property
    def user(self) -> str:
        return state.user_name(self.uid)


def now() -> float:
    """Seconds since boot, a clock that all users and containers share."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Booking:
    """Our own file in the ledger. It stays valid while any process that inherited `lock` lives."""

    def __init__(self, request: Request, name: str, run_id: str) -> None:
        self.arrived = now()
        self._content: dict[str, Any] = {
            "name": name,
            "run": run_id,
            "arrived": self.arrived,
            "request": request._replace(wait=None)._asdict(),
            "boot_id": pids.boot_id(),
            "pid_namespace": pids.namespace(),
            "processes": [],
            "outside": {},
        }
        self._line = b""
        self._open()

    def publish(self, stage: str, grant: Grant, **fields: Any) -> None:
        """Writes the request's stage and grant.

        `fields` are those of `LedgerEntry`, and last until given again.
        """
        self._update(stage=stage, grant=grant.as_json(), **fields)

    def follow(self, pid: int) -> None:
        """Names a process that keeps the booking valid, and whose descendants' memory counts as its."""
        if stat := procfs.stat_of(pid):
            self._update(processes=[*self._content["processes"], [pid, stat.start_ticks]])

    def refresh(self) -> None:
        """Shows that we are awake, keeps cleaners off, and replaces a file that was removed or damaged."""
        with suppress(OSError):
            status = os.fstat(self.lock)
            tail = os.pread(self.lock, len(self._line), max(0, status.st_size - len(self._line)))
            if tail == self._line and os.path.samestat(status, os.lstat(self.path)):
                os.utime(self._writer)
                return
        old = self.path, self._writer, self.lock
        self._open()
        self._append()
        state.discard(old[0])
        for fd in old[1:]:
            os.close(fd)

    def descriptors(self) -> tuple[int, int]:
        return self._writer, self.lock

    def release(self) -> None:
        """Ends the booking, even if processes that the job left behind still have the lock."""
        with suppress(OSError):
            os.ftruncate(self._writer, 0)  # in case someone has made a hard link to it
        state.discard(self.path)
        for fd in self.descriptors():
            os.close(fd)

    def _open(self) -> None:
        # Until it is locked it looks abandoned, and a reader may sweep it away.
        while True:
            path, writer = state.create(_SUFFIX)
            lock = os.open(f"/proc/self/fd/{writer}", os.O_RDONLY)
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.fstat(lock).st_nlink:
                    self.path, self._writer, self.lock = path, writer, lock
                    return
            state.discard(path)
            os.close(writer)
            os.close(lock)

    def _update(self, **changes: Any) -> None:
        self._content |= changes
        line = b"\n" + json.dumps(self._content).encode()
        if line != self._line:
            self._line = line
            self._append()

    def _append(self) -> None:
        try:
            with open(self._writer, "ab", closefd=False) as file:
                file.write(self._line)
        except OSError as error:
            raise state.unwritable(error) from None


def entries() -> list[LedgerEntry]:
    """The valid entries, in order of arrival. The others are deleted where we may."""
    valid = []
    for path, fd, status in state.files(_SUFFIX):
        try:
            fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
            is_locked = False
        except BlockingIOError:
            is_locked = True
        size = os.fstat(fd).st_size  # as it is now that we know about the lock
        tail = os.pread(fd, min(size, _TAIL_BYTES), max(0, size - _TAIL_BYTES))
        entry, is_foreign = _last_entry(path, status.st_uid, tail)
        silence = abs(time.time() - status.st_mtime)
        if entry and (is_locked or entry.living_pids()):
            if entry.stage != WAITING or silence < _MAX_SILENT_SECONDS:
                valid.append(entry)
        elif not is_locked and (not is_foreign or silence > _MAX_FOREIGN_SILENT_SECONDS):
            state.discard(path)
    return sorted(valid, key=lambda entry: (entry.arrived, entry.path))


@lru_cache(maxsize=_MAX_CACHED_ENTRIES)
def _last_entry(path: str, uid: int, tail: bytes) -> tuple[LedgerEntry | None, bool]:
    """The file's last valid entry, and whether its pids are another container's and cannot be checked."""
    for line in reversed(tail.split(b"\n")):
        try:
            content = json.loads(line.decode())
            is_this_boot = content["boot_id"] == pids.boot_id()
            is_here = is_this_boot and content["pid_namespace"] == pids.namespace()
            return _entry(path, uid, content, is_here), is_this_boot and not is_here
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            continue
    return None, False


def _entry(path: str, uid: int, content: dict[str, Any], is_here: bool) -> LedgerEntry:
    grant, processes = Grant.from_json(content["grant"]), dict(content["processes"] if is_here else [])
    request = Request(*map(content["request"].get, ("count", "memory", "compute", "mps")))
    amounts = [request.memory, request.compute]
    amounts += [amount for portion in grant.gpus for amount in (portion.memory, portion.compute)]
    numbers = [request.count, *processes, *(each for each in amounts if each is not None)]
    texts = [content["name"], content["run"], *content["allowed"], *(portion.uuid for portion in grant.gpus)]
    if not (
        all(type(number) is int and 0 < number < _MAX_NUMBER for number in numbers)
        and all(type(size) is int and 0 <= size < _MAX_NUMBER for size in content["outside"].values())
        and all(type(text) is str for text in texts)
        and content["stage"] in (WAITING, CLAIMING, HELD)
        and 0 <= content["arrived"] < _MAX_NUMBER
    ):
        raise ValueError("damaged")
    return LedgerEntry(
        path,
        uid,
        state.plain(content["name"]),
        state.plain(content["run"]),
        content["stage"],
        content["arrived"],
        request,
        content["allowed"],
        grant.gpus,
        content["outside"],
        grant.mps_pipe,
        processes,
        not is_here,
    )


def enclosing(others: list[LedgerEntry]) -> list[LedgerEntry]:
    """The shares of the jobs that this process is part of, innermost first."""
    owners = {process: entry for entry in others if entry.portions for process in entry.processes.items()}
    found: list[LedgerEntry] = []
    while owners and (ancestor := pids.first_ancestor_among(os.getpid(), owners)):
        found.append(owners[ancestor])
        owners = {process: entry for process, entry in owners.items() if entry is not found[-1]}
    return found


def in_inner_shares(listed: Collection[int], uuid: str, job: Mapping[int, int], top: int) -> set[int]:
    """The pids whose memory on that GPU is booked by a run that the job started. `job` has start times."""
    inner = {
        process
        for entry in entries()
        if any(portion.uuid == uuid for portion in entry.portions) and list(entry.processes)[-1:] != [top]
        for process in entry.processes.items()
        if process in job.items()
    }
    return {pid for pid in listed if inner and pids.first_ancestor_among(pid, inner)}
