"""The work of the `job-output` process: it relays the job's output, or reads behind it, and logs it."""

from __future__ import annotations

import os
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from tachograph.record.event_log import append_event
from tachograph.record.events import OWN_LINES_SUBJECT, Unobserved
from tachograph.recorder.output.channel import Channel
from tachograph.recorder.output.files import OutputFile
from tachograph.recorder.output.log import OutputLog
from tachograph.recorder.output.relay import Relay
from tachograph.recorder.shared import STORE_TIMEOUT_SECONDS, SharedState
from tachograph.system import procfs

# From the supervisor. FOLLOW comes with the job's pid and start time.
REQUEST = struct.Struct("cqq")
FOLLOW, CATCH_UP, END = b"f", b"c", b"e"
# To it. A channel that has closed is told by the number of its destination.
READY, CAUGHT_UP, ENDED, STORE_HANGS = b"r", b"c", b"e", b"h"

_FILE_POLL_SECONDS = 0.1
_OTHER_WRITERS_SECONDS = 30  # between looks at every process on the machine
_CATCH_UP_TIMEOUT_SECONDS = 1


class OutputCopier:
    """Serves the supervisor's requests, and goes on for as long as anything writes to a channel."""

    def __init__(
        self, channels: list[Channel], files: list[OutputFile], folder: str, shared: SharedState, replies: int
    ) -> None:
        self._channels = channels
        self._files = files
        self._folder = folder
        self._shared = shared
        self._replies = replies
        self._supervisor = os.getpid()
        self._has_job_ended = threading.Event()
        self._file_reader = threading.Thread(target=self._read_files, daemon=True)

    def run(self, requests: int, close: Callable[[Channel], None], is_resumed: bool = False) -> None:
        def on_closed(channel: Channel) -> None:
            close(channel)
            self._reply(bytes([channel.destination]))

        self._log = OutputLog(self._folder, self._shared, is_resumed)
        self._relays = [Relay(channel, self._log, on_closed) for channel in self._channels]
        if self._files:
            self._file_reader.start()
        self._reply(READY)
        self._serve(requests)
        self._reply(ENDED if self._end_log() else STORE_HANGS)

    def wait_for_leftovers(self) -> None:
        for relay in self._relays:
            relay.thread.join()

    def _serve(self, requests: int) -> None:
        """Returns when the job has ended."""
        job = None
        while request := os.read(requests, REQUEST.size):
            kind, pid, start_ticks = REQUEST.unpack(request)
            if kind == END:
                return
            if kind == FOLLOW:
                job = pid, start_ticks
            else:
                self._catch_up(_CATCH_UP_TIMEOUT_SECONDS)
                self._reply(CAUGHT_UP)
        while job and procfs.is_alive(*job):  # the supervisor was killed
            time.sleep(_FILE_POLL_SECONDS)

    def _catch_up(self, timeout: float | None) -> None:
        for relay in self._relays:
            relay.catch_up()
        for relay in self._relays:
            relay.caught_up.wait(timeout)

    def _end_log(self) -> bool:
        self._has_job_ended.set()
        self._catch_up(None)  # the job would have waited for a slow reader too
        if self._files:
            self._file_reader.join(STORE_TIMEOUT_SECONDS)
        return self._log.close(STORE_TIMEOUT_SECONDS)

    def _read_files(self) -> None:
        files = [file for file in self._files if self._succeeds(file, OutputFile.open)]
        looked_at, copied_by_then = 0.0, -1
        is_last = is_shared = False
        while files and not is_last:
            is_last = self._has_job_ended.wait(_FILE_POLL_SECONDS)
            files = [file for file in files if self._succeeds(file, lambda it: it.copy_news(self._log))]
            copied, now = sum(file.copied for file in files), self._shared.now()
            is_due = is_last or copied_by_then < 0 or now - looked_at >= _OTHER_WRITERS_SECONDS
            if is_due and copied != copied_by_then and not is_shared:
                looked_at, copied_by_then = now, copied
                is_shared = any(map(self._notes_other_writers, files))

    def _succeeds(self, file: OutputFile, read: Callable[[OutputFile], None]) -> bool:
        try:
            read(file)
        except OSError as error:
            self._note(f"its output to {file.path}", f"that file cannot be read: {error.strerror}")
            return False
        return True

    def _notes_other_writers(self, file: OutputFile) -> bool:
        # Without the supervisor, the job's processes cannot be told from others.
        is_supervised = self._supervisor in (os.getpid(), os.getppid())
        if others := is_supervised and file.other_writers(self._supervisor):
            self._note(
                OWN_LINES_SUBJECT, f"{file.path} is also the output of pid {others[0]}, outside the job"
            )
        return bool(others)

    def _note(self, subject: str, reason: str) -> None:
        with suppress(OSError):
            append_event(
                self._folder, "copier", Unobserved(subject=subject, reason=reason).at(self._shared.now())
            )

    def _reply(self, reply: bytes) -> None:
        with suppress(OSError):  # the supervisor has gone
            os.write(self._replies, reply)
