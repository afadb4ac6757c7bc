"""Copies one channel of the job's output to its destination and to the journal."""

from __future__ import annotations

import fcntl
import os
import select
import threading
from collections.abc import Callable
from contextlib import suppress

from tachograph.recorder.journal import Journal
from tachograph.recorder.output.channel import CHUNK_BYTES, Channel

_GET_PIPE_SIZE = 1032
_KEY_POLL_MS = 20


class Relay:
    """A thread each, so that a blocked stdout holds up neither stderr nor signals."""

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
                os.read(self._woken, 64)
                self._drain()
                if self._should_end:
                    break
                self.caught_up.set()
            elif ready:
                self._copy_once()
        self.caught_up.set()

    def _drain(self) -> None:
        # Bounded by what the channel can hold: a process that the job left behind may never stop writing.
        remaining = 2 * CHUNK_BYTES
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
