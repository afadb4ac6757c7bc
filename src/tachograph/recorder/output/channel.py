"""The pipes or pseudo-terminals between the job's stdout and stderr and their destinations."""

from __future__ import annotations

import errno
import os
import select
import threading
from collections.abc import Callable

from tachograph.record import machine
from tachograph.recorder.output.terminal import OutputTerminal

CHUNK_BYTES = 65536

_READER_IS_GONE = (errno.EPIPE, errno.ECONNRESET, errno.EIO)


class _Arrivals:
    """Dates output by when any channel's reader first saw it waiting.

    Each has a thread, and a late one would make the job's last flush look like work after its error.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.sources = select.poll()
        self._since: dict[int, float] = {}

    def take(self, source: int) -> float:
        now = machine.uptime()
        for waiting, _ in self.sources.poll(0):
            self._since.setdefault(waiting, now)
        return self._since.pop(source, now)


class Channel:
    """One pipe or pseudo-terminal that the job writes to, and the descriptor that its output belongs on."""

    def __init__(self, streams: tuple[int, ...], arrivals: _Arrivals) -> None:
        self.streams = streams  # the job's descriptors that it serves; the first is ours to write to
        self.terminal = OutputTerminal(streams[0]) if os.isatty(streams[0]) else None
        self.source, self.job_end = (
            (self.terminal.master, self.terminal.slave) if self.terminal else os.pipe()
        )
        os.set_blocking(self.source, False)
        self.is_open = True
        self.arrived_at = 0.0  # the uptime, for what was received last
        self._arrivals = arrivals
        arrivals.sources.register(self.source, select.POLLIN)

    def receive(self) -> bytes | None:
        """The next chunk of output.

        None while there is nothing to read, and empty once every writer has gone.
        """
        try:
            with self._arrivals.lock:
                self.arrived_at = self._arrivals.take(self.source)
                return os.read(self.source, CHUNK_BYTES)
        except BlockingIOError:
            return None
        except OSError:  # how a pseudo-terminal says so
            return b""

    def deliver(self, data: bytes, on_error: Callable[[OSError], None]) -> bool:
        """Writes to the destination, and returns whether anyone still reads it.

        Output that a full disk refuses is dropped.
        """
        while data:
            try:
                data = data[os.write(self.streams[0], data) :]
            except BlockingIOError:
                select.select([], [self.streams[0]], [])
            except OSError as error:
                if error.errno in _READER_IS_GONE:
                    return False
                on_error(error)
                break
        return True

    def close(self) -> None:
        """Closes our end. Once the standby has too, the job's writes fail as they would without us."""
        if self.is_open:
            self.is_open = False
            os.close(self.source)


def open_channels(streams: list[int], keep_apart: bool = False) -> list[Channel]:
    """A channel for each stream, or one for both if they lead to the same place, to keep their order."""
    arrivals = _Arrivals()
    if len(streams) == 2 and os.path.sameopenfile(1, 2) and not keep_apart:
        return [Channel((1, 2), arrivals)]
    return [Channel((stream,), arrivals) for stream in streams]
