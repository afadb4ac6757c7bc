"""The way from the job's stdout or stderr to where it would have gone without us."""

from __future__ import annotations

import errno
import os
import select
from collections.abc import Callable

from tachograph.recorder.terminal import OutputTerminal

CHUNK_BYTES = 65536

_READER_IS_GONE = (errno.EPIPE, errno.ECONNRESET, errno.EIO)


class Channel:
    def __init__(self, streams: tuple[int, ...]) -> None:
        self.streams = streams  # the job's descriptors that it serves; the first is ours to write to
        self.terminal = OutputTerminal(streams[0]) if os.isatty(streams[0]) else None
        self.source, self.job_end = (
            (self.terminal.master, self.terminal.slave) if self.terminal else os.pipe()
        )
        os.set_blocking(self.source, False)
        self.is_open = True

    def receive(self) -> bytes | None:
        """None while there is nothing to read; empty once every writer has gone."""
        try:
            return os.read(self.source, CHUNK_BYTES)
        except BlockingIOError:
            return None
        except OSError:  # how a pseudo-terminal says so
            return b""

    def deliver(self, data: bytes, on_error: Callable[[OSError], None]) -> bool:
        """Whether anyone is still reading. Output that a full disk refuses is dropped."""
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
        """Once the standby has closed its copy too, the job's writes fail as they would without us."""
        if self.is_open:
            self.is_open = False
            os.close(self.source)


def open_channels(streams: list[int], keep_apart: bool = False) -> list[Channel]:
    """One channel where both streams lead to the same place, since only that keeps their order."""
    if len(streams) == 2 and os.path.sameopenfile(1, 2) and not keep_apart:
        return [Channel((1, 2))]
    return [Channel((stream,)) for stream in streams]
