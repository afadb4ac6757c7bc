"""A file of slices of time, each of which holds a few tables of whole numbers (docs/record.md)."""

from __future__ import annotations

import mmap
import struct
import zlib
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

Row = tuple[int, ...]

_MARK = b"\xf5TKS"
_HEADER = struct.Struct("<4sQQI")  # the mark, start and end in milliseconds, the body's length
_CHECKSUM = struct.Struct("<I")
_WIDTH = 8  # bytes in a number
_WINDOW_BITS, _MEMORY_LEVEL = 12, 5  # zlib's defaults take 256 KiB, and clear it for each slice


class Entry(NamedTuple):
    """Where a slice is, in time and in its file."""

    start: int
    end: int
    offset: int
    length: int


def encode(start: int, end: int, tables: Sequence[Sequence[Row]]) -> bytes:
    numbers = array("Q")
    for rows in tables:
        numbers.extend((len(rows), len(rows[0]) if rows else 0))
        numbers.extend(chain.from_iterable(zip(*rows)))
    raw = numbers.tobytes()
    packer = zlib.compressobj(wbits=_WINDOW_BITS, memLevel=_MEMORY_LEVEL)
    # All the lowest bytes first, and so on, which leaves the zeros in long runs.
    body = packer.compress(b"".join(raw[at::_WIDTH] for at in range(_WIDTH))) + packer.flush()
    header = _HEADER.pack(_MARK, start, end, len(body))
    return header + _CHECKSUM.pack(zlib.crc32(header)) + body


def _decode(body: bytes) -> list[list[Row]]:
    planes = zlib.decompress(body)
    count, raw = len(planes) // _WIDTH, bytearray(len(planes))
    for at in range(_WIDTH):
        raw[at::_WIDTH] = planes[at * count : (at + 1) * count]
    numbers, tables, at = array("Q", raw), [], 0
    while at < count:
        rows, columns = numbers[at : at + 2]
        first, at = at + 2, at + 2 + rows * columns
        tables.append(list(zip(*(numbers[start : start + rows] for start in range(first, at, rows or 1)))))
    return tables


class SliceFile:
    """The slices that a file had when it was opened. One that is torn or damaged counts as absent."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.entries: list[Entry] = []
        # An empty file cannot be mapped.
        with suppress(FileNotFoundError, ValueError), open(path, "rb") as file:
            self._index(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        self._starts = [entry.start for entry in self.entries]
        self._ends = [entry.end for entry in self.entries]

    def _index(self, content: mmap.mmap) -> None:
        at = content.find(_MARK)
        while 0 <= at <= len(content) - _HEADER.size - _CHECKSUM.size:
            header, body = content[at : at + _HEADER.size], at + _HEADER.size + _CHECKSUM.size
            _, start, end, length = _HEADER.unpack(header)
            following = at + 1
            if _CHECKSUM.pack(zlib.crc32(header)) == content[at + _HEADER.size : body]:
                if start < end and body + length <= len(content):
                    self.entries.append(Entry(start, end, body, length))
                # After a write that failed half way, the next slice begins inside this one.
                if content[body + length : body + length + len(_MARK)] == _MARK:
                    following = body + length
            at = content.find(_MARK, following)

    def overlapping(self, start: float, end: float) -> list[Entry]:
        return self.entries[bisect_right(self._ends, start) : bisect_left(self._starts, end)]

    def until(self, time: float) -> list[Entry]:
        """Those that had ended by then."""
        return self.entries[: bisect_right(self._ends, time)]

    def read(self, entry: Entry) -> list[list[Row]] | None:
        try:
            with open(self._path, "rb") as file:
                file.seek(entry.offset)
                return _decode(file.read(entry.length))
        except (FileNotFoundError, zlib.error):
            return None
