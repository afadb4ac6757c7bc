"""The pipes or pseudo-terminals between the job's stdout and stderr and their destinations."""

from __future__ import annotations

import os
import select
import stat
import threading

from tachograph.record import machine
from tachograph.recorder.output.terminal import OutputTerminal

CHUNK_BYTES = 65536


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
        self.streams = streams  # the job's descriptors that it serves
        self.destination = streams[0]
        self.is_to_pipe = stat.S_ISFIFO(os.fstat(streams[0]).st_mode)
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

    def deliver(self, data: bytes) -> bool:
        """Writes to the destination, and returns whether anyone still reads it."""
        while data:
            try:
                data = data[os.write(self.destination, data) :]
            except BlockingIOError:
                _poll(self.destination, select.POLLOUT, None)
            except OSError:
                return False
        return True

    def descriptors(self) -> list[int]:
        """Those that a process needs in order to relay it, beside the destination."""
        keyboard = self.terminal.keyboard if self.terminal else None
        return [self.source] if keyboard is None else [self.source, keyboard]

    def close(self) -> None:
        """Closes our end. Once every process of ours has, the job's writes fail as they would without us."""
        if self.is_open:
            self.is_open = False
            os.close(self.source)


def has_lost_its_reader(stream: int) -> bool:
    return _poll(stream, 0, 0)


def _poll(fd: int, events: int, milliseconds: int | None) -> bool:
    waiting = select.poll()
    waiting.register(fd, events)
    return bool(waiting.poll(milliseconds))


def open_channels(streams: list[int], keep_apart: bool = False) -> list[Channel]:
    """A channel for each stream, or one for both if they lead to the same place, to keep their order."""
    arrivals = _Arrivals()
    if len(streams) == 2 and os.path.sameopenfile(1, 2) and not keep_apart:
        return [Channel((1, 2), arrivals)]
    return [Channel((stream,), arrivals) for stream in streams]
