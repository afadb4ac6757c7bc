"""The supervisor's side of the job's stdout and stderr.

A file or a device stays the job's own. Anything else is reached through a channel. A process in a session of
its own does the copying, so that what the job has written survives a kill of the job's whole group.
"""

from __future__ import annotations

import os
import signal
import stat
import threading
import time
from contextlib import suppress

from tachograph.common import log
from tachograph.record.events import JobStarted
from tachograph.recorder.output import copier
from tachograph.recorder.output.channel import Channel, has_lost_its_reader, open_channels
from tachograph.recorder.output.copier import OutputCopier
from tachograph.recorder.output.files import OutputFile
from tachograph.recorder.shared import SharedState
from tachograph.recorder.spawn import ENDING_SIGNALS, fork_helper
from tachograph.system import linux

_REPLY_TIMEOUT_SECONDS = 3
_START_TIMEOUT_SECONDS = 30
_SIGNAL_POLL_SECONDS = 0.1


class JobOutput:
    """Opens the job's channels, and starts and ends the process that copies from them."""

    def __init__(self, shared: SharedState) -> None:
        self.pid = 0
        self.replies: int | None = None
        self.does_store_hang = False
        self._shared = shared
        self._channels: list[Channel] = []
        self._followed: list[int] = []

    def start(self, folder: str, streams: list[int], keep_apart: bool) -> None:
        """`streams` are those that are open. If this raises, the job gets them as they are."""
        self._folder = folder
        # Stderr is read first, so that what the job flushes as it exits comes after its error.
        self._followed = [it for it in reversed(streams) if stat.S_ISREG(os.fstat(it).st_mode)]
        if len(self._followed) == 2 and os.path.sameopenfile(1, 2):
            self._followed = [1]
        if self._followed:
            log.keep_copies()
        self._channels = open_channels([stream for stream in streams if _is_relayed(stream)], keep_apart)
        work, requests, replies = self._prepare_copier()
        try:
            self.pid = fork_helper(lambda: self._copy_in_child(work, requests, replies))
        finally:
            os.close(requests)
            os.close(replies)

    def job_ends(self) -> dict[int, int]:
        """The descriptors to give the job, by the number that each is to have there."""
        if not self._await(copier.READY, _START_TIMEOUT_SECONDS):
            self.close_job_ends()
            for channel in self._channels:
                channel.close()
            self._channels = []
        return {stream: channel.job_end for channel in self._channels for stream in channel.streams}

    def close_job_ends(self) -> None:
        for channel in self._channels:
            os.close(channel.job_end)

    def follow(self, start: JobStarted) -> None:
        self._request(copier.FOLLOW, start.pid, start.start_ticks or 0)
        self._let_go_of_stdout()

    def take_reply(self) -> bytes:
        """Reads one reply. Empty if the copier has gone."""
        assert self.replies is not None
        reply = os.read(self.replies, 1)
        if not reply:
            os.close(self.replies)
            self.replies = None
        for channel in self._channels:
            if reply == bytes([channel.destination]):
                channel.close()  # our copy, which spares the job a broken pipe if the copier is killed
                self._let_go_of_stdout()
        self.does_store_hang |= reply == copier.STORE_HANGS
        return reply

    def take_over(self) -> None:
        """Copies from within the supervisor, since the process that did so has been killed."""
        self.pid = 0
        while self.replies is not None:
            self.take_reply()
        work, requests, replies = self._prepare_copier()

        def copy() -> None:
            with suppress(OSError, RuntimeError):
                work.run(requests, Channel.close, is_resumed=True)
            os.close(replies)

        try:
            threading.Thread(target=copy, daemon=True).start()
        except RuntimeError:
            os.close(replies)
            raise

    def copy_terminal_size(self) -> bool:
        """Returns whether it had changed."""
        terminals = [it.terminal for it in self._channels if it.is_open and it.terminal]
        return sum(terminal.copy_size() for terminal in terminals) > 0

    def catch_up(self) -> None:
        self._request(copier.CATCH_UP)
        self._await(copier.CAUGHT_UP, _REPLY_TIMEOUT_SECONDS)

    def end(self) -> None:
        """Waits until the job's last byte has been passed on and logged."""
        if self.pid:
            os.kill(self.pid, signal.SIGCONT)
        self._request(copier.END)
        while self.replies is not None and not self._await(copier.ENDED, _SIGNAL_POLL_SECONDS):
            # A signal would have ended the job's own wait for a slow reader.
            if not signal.sigpending().isdisjoint(ENDING_SIGNALS):
                if not self._await(copier.ENDED, _REPLY_TIMEOUT_SECONDS):
                    return
                break
        if self.pid and not any(channel.is_open for channel in self._channels):
            os.kill(self.pid, signal.SIGKILL)
            if self._await(b"", _REPLY_TIMEOUT_SECONDS):  # unless a thread is stuck on a mount
                os.waitpid(self.pid, 0)

    def _prepare_copier(self) -> tuple[OutputCopier, int, int]:
        """A copier, and its ends of the pipes for requests and replies."""
        channels = [channel for channel in self._channels if channel.is_open]
        files = [OutputFile(stream) for stream in self._followed]
        requests, self._requests = os.pipe()
        self.replies, replies = os.pipe()
        return OutputCopier(channels, files, self._folder, self._shared, replies), requests, replies

    def _copy_in_child(self, work: OutputCopier, requests: int, replies: int) -> None:
        def close(channel: Channel) -> None:
            channel.close()
            linux.replace_with_null(*channel.streams)  # so that the reader sees the end

        os.setsid()
        linux.set_title("job-output")  # without "tacho", so that it outlasts `pkill -9 tacho`
        held = [fd for channel in self._channels for fd in channel.descriptors()]
        linux.close_all_except(0, 1, 2, requests, replies, *held)
        linux.replace_with_null(0)
        log.redirect(2)
        work.run(requests, close)
        relayed = {stream for channel in self._channels for stream in channel.streams}
        linux.replace_with_null(*{1, 2} - relayed)
        work.wait_for_leftovers()

    def _let_go_of_stdout(self) -> None:
        """Stdout's reader sees its end when the job closes it, and not only when we exit."""
        if 1 not in self._followed and not any(1 in it.streams and it.is_open for it in self._channels):
            linux.replace_with_null(1)

    def _request(self, kind: bytes, pid: int = 0, start_ticks: int = 0) -> None:
        if self.replies is not None:
            with suppress(OSError):
                os.write(self._requests, copier.REQUEST.pack(kind, pid, start_ticks))

    def _await(self, wanted: bytes, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self.replies is not None and linux.readable([self.replies], deadline - time.monotonic()):
            if self.take_reply() in (wanted, copier.STORE_HANGS):
                return True
        return False


def _is_relayed(stream: int) -> bool:
    """Whether a channel can stand in for it. One cannot give a file's or a device's errors."""
    found = os.fstat(stream)
    if stat.S_ISCHR(found.st_mode):
        return os.isatty(stream) or found.st_rdev == os.stat(os.devnull).st_rdev
    return (stat.S_ISFIFO(found.st_mode) or stat.S_ISSOCK(found.st_mode)) and not has_lost_its_reader(stream)
