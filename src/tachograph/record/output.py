"""The job's output, in numbered segments of which the first and the last few are kept."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from tachograph.record import layout

SEGMENT_BYTES = 4 * 1024 * 1024
HEAD_SEGMENTS = 4
TAIL_SEGMENTS = 5  # the last is partly filled

HEADER = struct.Struct("<BdQI")


class Chunk(NamedTuple):
    """What one read of the job's output gave."""

    stream: int  # 1 for stdout, 2 for stderr
    time: float
    offset: int  # in all the output, so that readers can tell what is missing
    data: bytes


class OutputWriter:
    """Appends chunks, and drops the segments in the middle."""

    def __init__(self, folder: str, is_resumed: bool = False) -> None:
        self._folder = folder
        # A writer that was killed may have left a torn frame, which ends its segment.
        self._segment = max(_segments(folder), default=-1) + 1 if is_resumed else 0
        self._size = 0
        self._fd = layout.open_private(_segment_path(folder, self._segment))

    def append(self, chunk: Chunk) -> None:
        if self._size >= SEGMENT_BYTES:
            self._rotate()
        frame = HEADER.pack(chunk.stream, chunk.time, chunk.offset, len(chunk.data)) + chunk.data
        try:
            layout.write_whole(self._fd, frame)
        except OSError:
            os.ftruncate(self._fd, self._size)  # a torn frame would hide those after it
            raise
        self._size += len(frame)

    def _rotate(self) -> None:
        fd = layout.open_private(_segment_path(self._folder, self._segment + 1))
        os.close(self._fd)
        self._fd, self._size = fd, 0
        self._segment += 1
        if self._segment - TAIL_SEGMENTS >= HEAD_SEGMENTS:
            os.unlink(_segment_path(self._folder, self._segment - TAIL_SEGMENTS))


class OutputReader:
    """Reads the chunks that are kept. Each call of `read` continues where the last one ended."""

    def __init__(self, folder: str, last_segments: int | None = None) -> None:
        self._folder = folder
        self._segment = min(_segments(folder)[-last_segments:], default=0) if last_segments else 0
        self._position = 0

    def read(self, only_with: tuple[bytes, ...] = ()) -> Iterator[Chunk]:
        """With `only_with`, it skips the segments that have none of those words, which is far quicker."""
        for segment in _segments(self._folder):
            if segment < self._segment:
                continue
            if segment > self._segment:
                self._segment, self._position = segment, 0
            # A live writer may have dropped the segment since it was listed.
            with suppress(FileNotFoundError), open(_segment_path(self._folder, segment), "rb") as file:
                if only_with and not any(map(file.read().__contains__, only_with)):
                    continue
                file.seek(self._position)
                while len(header := file.read(HEADER.size)) == HEADER.size:
                    if not header[0] and (rest := (header + file.read(2 * SEGMENT_BYTES)).lstrip(b"\0")):
                        # A copy has a hole, between chunks, where a stretch never arrived.
                        self._position = file.seek(-len(rest), os.SEEK_CUR)
                        continue
                    stream, time, offset, size = HEADER.unpack(header)
                    if stream not in (1, 2) or size > SEGMENT_BYTES or len(data := file.read(size)) < size:
                        break
                    self._position += HEADER.size + size
                    yield Chunk(stream, time, offset, data)


def _segments(folder: str) -> list[int]:
    suffixes = (name.removeprefix(layout.OUTPUT_PREFIX) for name in os.listdir(folder))
    return sorted(int(suffix) for suffix in suffixes if suffix.isdecimal())


def _segment_path(folder: str, segment: int) -> str:
    return os.path.join(folder, f"{layout.OUTPUT_PREFIX}{segment:06}")
