"""Passes the job's output on to a pipe, a socket or a terminal."""

from __future__ import annotations

import fcntl
import os
import select
import threading
from collections.abc import Callable
from contextlib import suppress

from tachograph.recorder.output.channel import CHUNK_BYTES, Channel
from tachograph.recorder.output.log import OutputLog

_GET_PIPE_SIZE = 1032  # F_GETPIPE_SZ, which Python 3.9 lacks
_MAX_TERMINAL_BYTES = 2 * CHUNK_BYTES  # more than a pseudo-terminal holds
_WAKE_READ_BYTES = 64
_KEY_POLL_MS = 20


class Relay:
    """Copies one channel to its destination and to the log, until every writer or the reader has gone.

    Each has a thread, so that a blocked stdout does not hold up stderr.
    """

    def __init__(self, channel: Channel, log: OutputLog, on_closed: Callable[[Channel], None]) -> None:
        self._channel = channel
        self._log = log
        self._on_closed = on_closed
        self._woken, self._wake = os.pipe()
        self._has_ended = False
        self.caught_up = threading.Event()
        self.thread = threading.Thread(target=self._run, daemon=True)
        self.thread.start()

    def catch_up(self) -> None:
        """Asks for all that the job has written so far to be passed on. `caught_up` is set after."""
        self.caught_up.clear()
        os.write(self._wake, b".")
        if self._has_ended:
            self.caught_up.set()

    def _run(self) -> None:
        channel, terminal = self._channel, self._channel.terminal
        waiting = select.poll()
        waiting.register(channel.source, select.POLLIN)
        waiting.register(self._woken, select.POLLIN)
        if channel.is_to_pipe:  # so that the job's very next write fails once the reader has left
            waiting.register(channel.destination, 0)
        is_wanted = True
        while is_wanted:
            ready = dict(waiting.poll(_KEY_POLL_MS if terminal and terminal.is_reconfigured else None))
            if terminal:
                terminal.copy_modes()
                if terminal.is_reconfigured:
                    terminal.pass_keys()
            if self._woken in ready:
                os.read(self._woken, _WAKE_READ_BYTES)
                if is_wanted := self._drain():
                    self.caught_up.set()
            elif ready:
                is_wanted = self._copy_once() is not None and channel.destination not in ready
        if terminal:
            terminal.copy_modes()
        self._on_closed(channel)
        self._has_ended = True
        self.caught_up.set()

    def _drain(self) -> bool:
        """Copies what is waiting, and returns whether the channel is still in use."""
        # Bounded by what the channel can hold: a process that the job left behind may never stop writing.
        remaining = _MAX_TERMINAL_BYTES
        with suppress(OSError):
            remaining += fcntl.fcntl(self._channel.source, _GET_PIPE_SIZE)
        while (copied := self._copy_once()) and remaining > 0:
            remaining -= copied
        return copied is not None

    def _copy_once(self) -> int | None:
        """The number of bytes copied, or None once every writer or the reader has gone."""
        data = self._channel.receive()
        if data is None:
            return 0
        if data:
            with suppress(MemoryError):  # the log may lose a chunk, but this thread must not end
                self._log.append(self._channel.destination, data, self._channel.arrived_at)
        return len(data) if data and self._channel.deliver(data) else None
