"""Finds the entries of a heap file's tables, in either version of the file."""

from __future__ import annotations

import os
import struct

from tachograph.heap import layout

_OFFSET = struct.Struct("<I")
_PARKED = struct.Struct(layout.PARKED)
_SEGMENTS = struct.Struct(f"<{len(layout.ENTRY_BYTES) * layout.MAX_SEGMENTS}I")


class Damaged(Exception):
    """The file holds something that the sampler cannot have written."""


class Tables:
    """Each table is a list of segments, and each segment after the first doubles it."""

    mapped_bytes = layout.MAX_FILE_BYTES
    text_at = 0
    _entry_bytes: tuple[int, ...] = layout.ENTRY_BYTES

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._segments: tuple[int, ...] = ()

    def entry(self, table: int, index: int) -> bytes:
        offset, _ = self._locate(table, index)
        if not offset:
            raise Damaged
        return self._read(offset, self._entry_bytes[table])

    def first(self, table: int, count: int) -> bytes:
        """The table's first `count` entries, joined. Samples that the file had no room for read as zeros."""
        parts, index = [], 0
        while index < count:
            offset, end = self._locate(table, index)
            if not offset and table != layout.SAMPLE_SITES:
                raise Damaged
            size = (min(end, count) - index) * self._entry_bytes[table]
            parts.append(self._read(offset, size) if offset else bytes(size))
            index = end
        return b"".join(parts)

    def thread_heaps(self) -> bytes:
        [offset] = _OFFSET.unpack(self._read(layout.THREAD_HEAPS_AT, _OFFSET.size))
        return self._read(offset, 4 * layout.THREAD_HEAPS) if offset else b""

    def freed_samples(self) -> list[int]:
        """The parked samples whose blocks are freed just now."""
        places = _PARKED.iter_unpack(self._read(layout.PARKED_AT, _PARKED.size * layout.PARKING_PLACES))
        return [sample for sample, is_freed in places if sample and is_freed]

    def _locate(self, table: int, index: int) -> tuple[int, int]:
        """The entry's offset, or 0 if it is not in the file, and the index at which its segment ends."""
        segment = (index // layout.FIRST_ENTRIES).bit_length()
        if segment >= layout.MAX_SEGMENTS:
            raise Damaged
        place = table * layout.MAX_SEGMENTS + segment
        if not self._segments or not self._segments[place]:  # it may have been added since
            self._segments = _SEGMENTS.unpack(self._read(layout.SEGMENTS_AT, _SEGMENTS.size))
        end = layout.FIRST_ENTRIES << segment
        start = end // 2 if segment else 0
        offset = self._segments[place]
        return offset and offset + (index - start) * self._entry_bytes[table], end

    def _read(self, offset: int, size: int) -> bytes:
        data = os.pread(self._fd, size, offset)
        if len(data) < size:
            raise Damaged
        return data


class _FixedTables(Tables):
    """Those of a job that release 0.1.0 started."""

    mapped_bytes = layout.FILE_BYTES_1
    text_at = layout.TEXT_AT_1
    _entry_bytes = layout.ENTRY_BYTES_1

    def thread_heaps(self) -> bytes:
        return self._read(layout.THREAD_HEAPS_AT_1, 4 * layout.THREAD_HEAPS)

    def freed_samples(self) -> list[int]:
        return []

    def _locate(self, table: int, index: int) -> tuple[int, int]:
        return layout.TABLES_AT_1[table] + index * self._entry_bytes[table], layout.MAX_SAMPLES


BY_MAGIC = {layout.MAGIC: Tables, layout.MAGIC_1: _FixedTables}
