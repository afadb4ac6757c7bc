"""Relays the job's stdout and stderr, from before its start until its last byte has been passed on."""

from __future__ import annotations

import fcntl
import os
import select
import signal
import threading
from collections.abc import Callable
from contextlib import suppress

from tachograph.recorder.journal import Journal
from tachograph.recorder.output.channel import CHUNK_BYTES, Channel, open_channels
from tachograph.recorder.supervisor.standby import Standby

_GET_PIPE_SIZE = 1032  # F_GETPIPE_SZ, which Python 3.9 lacks
_MAX_TERMINAL_BYTES = 2 * CHUNK_BYTES  # more than a pseudo-terminal holds
_WAKE_READ_BYTES = 64
_KEY_POLL_MS = 20
_CATCH_UP_TIMEOUT_SECONDS = 1
_SIGNAL_POLL_SECONDS = 0.1


class Relay:
    """Copies one channel to its destination and to the journal.

    Each has a thread, so that a blocked stdout holds up neither stderr nor signals.
    """

    def __init__(self, channel: Channel, journal: Journal, on_closed: Callable[[Channel], None]) -> None:
        self._channel = channel
        self._journal = journal
        self._on_closed = on_closed
        self._woken, self._wake = os.pipe()
        self._should_end = False
        self.caught_up = threading.Event()
        threading.Thread(target=self._run, daemon=True).start()

    def catch_up(self, then_end: bool = False) -> None:
        """Ask for all that the job has written so far to be passed on. `caught_up` is set after."""
        self._should_end = then_end
        self.caught_up.clear()
        os.write(self._wake, b".")
        if not self._channel.is_open:
            self.caught_up.set()

    def _run(self) -> None:
        channel, terminal = self._channel, self._channel.terminal
        waiting = select.poll()
        waiting.register(channel.source, select.POLLIN)
        waiting.register(self._woken, select.POLLIN)
        while channel.is_open:
            ready = dict(waiting.poll(_KEY_POLL_MS if terminal and terminal.is_reconfigured else None))
            if terminal:
                terminal.copy_modes()
                if terminal.is_reconfigured:
                    terminal.pass_keys()
            if self._woken in ready:
                os.read(self._woken, _WAKE_READ_BYTES)
                self._drain()
                if self._should_end:
                    break
                self.caught_up.set()
            elif ready:
                self._copy_once()
        self.caught_up.set()

    def _drain(self) -> None:
        # Bounded by what the channel can hold: a process that the job left behind may never stop writing.
        remaining = _MAX_TERMINAL_BYTES
        with suppress(OSError):
            remaining += fcntl.fcntl(self._channel.source, _GET_PIPE_SIZE)
        while remaining > 0 and self._channel.is_open and (copied := self._copy_once()):
            remaining -= copied

    def _copy_once(self) -> int:
        data = self._channel.receive()
        if data is None:
            return 0
        if data:
            with suppress(MemoryError):  # the log may lose a chunk, but this thread must not end
                self._journal.output(self._channel.streams[0], data, self._channel.arrived_at)
        if not data or not self._channel.deliver(data, self._warn):
            if self._channel.terminal:
                self._channel.terminal.copy_modes()
            self._channel.close()
            self._on_closed(self._channel)
        return len(data)

    def _warn(self, error: OSError) -> None:
        self._journal.warn("output", f"cannot write the job's output ({error.strerror}); the job goes on")


class JobOutput:
    """The job's channels and their relays.

    A stream that has no channel goes straight to where ours does, and is not kept.
    """

    def __init__(self, journal: Journal) -> None:
        self.channels: list[Channel] = []
        self._journal = journal
        self._relays: list[Relay] = []

    def open(self, closed_streams: list[int], keep_apart: bool) -> None:
        self.channels = open_channels([each for each in (1, 2) if each not in closed_streams], keep_apart)

    def start_relays(self, standby: Standby) -> None:
        for channel in self.channels:
            self._relays.append(Relay(channel, self._journal, standby.release))

    def close_unrelayed(self) -> None:
        while len(self.channels) > len(self._relays):
            channel = self.channels.pop()
            os.close(channel.job_end)
            channel.close()

    def job_ends(self) -> dict[int, int]:
        """The descriptors to give the job, by the number that each is to have there."""
        return {stream: channel.job_end for channel in self.channels for stream in channel.streams}

    def close_job_ends(self) -> None:
        for channel in self.channels:
            os.close(channel.job_end)

    def copy_terminal_size(self) -> None:
        for channel in self.channels:
            if channel.is_open and channel.terminal and channel.terminal.copy_size():
                os.killpg(0, signal.SIGWINCH)  # the job may have asked before we had the new size

    def catch_up(self) -> None:
        for relay in self._relays:
            relay.catch_up()
            relay.caught_up.wait(_CATCH_UP_TIMEOUT_SECONDS)

    def end(self) -> bool:
        """Relays what is left, and returns whether every writer has gone, with those the job left behind."""
        for relay in self._relays:
            relay.catch_up(then_end=True)
        for relay in self._relays:
            # The job would have waited for a slow reader too, and a signal would have ended that.
            while not relay.caught_up.wait(_SIGNAL_POLL_SECONDS):
                if signal.sigtimedwait([signal.SIGINT, signal.SIGTERM, signal.SIGHUP], 0):
                    return False
        return not any(channel.is_open for channel in self.channels)
