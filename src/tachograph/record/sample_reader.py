"""Reads what `sample_writer` wrote. A damaged frame costs the samples up to the next key frame."""

from __future__ import annotations

import math
import mmap
import os
import zlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import groupby, islice
from typing import Any, Optional

from tachograph.record import schema
from tachograph.record.sample_writer import DELTA_MARK, KEY_MARK, PAGE
from tachograph.record.tables import (
    COLLECTIVE_TABLES,
    GPU_HEAP_TABLES,
    HEAP_TABLES,
    SUMMARY_TABLES,
    TABLES,
    Row,
    Sample,
    Tables,
)

_OUTLINE_BYTES = 400_000  # that a verdict can afford to decode
_OUTLINE_MIN_KEYS = 200  # however large each is
_FINGERPRINT_BYTES = 1024
_SCALES = (1, PAGE, -1, -PAGE)  # by a code's lowest two bits
# A table's class if it is known, that class's width, and the place in it of each stored column.
_StoredTable = tuple[Optional[type[Row]], int, list[Optional[int]]]


class SampleFile:
    """The samples that a file held when it was opened."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._data: bytes | mmap.mmap = b""
        self.columns: dict[str, list[str]] = {}  # of each table, as stored
        # No file, or no whole header, is a recorder that died before its first sample.
        with suppress(FileNotFoundError), open(path, "rb") as file:
            self.columns = schema.parse(file.readline(), schema.is_sample_header) or {}
            if self.columns:
                self._data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        known = {
            it.__name__: it
            for it in (*TABLES, *HEAP_TABLES, *COLLECTIVE_TABLES, *GPU_HEAP_TABLES, *SUMMARY_TABLES)
        }
        # Matched by name, so that tables and columns can be added without a new format.
        self._tables: list[_StoredTable] = []
        for name, columns in self.columns.items():
            fields = known[name]._fields if name in known else ()
            places = [fields.index(column) if column in fields else None for column in columns]
            self._tables.append((known.get(name), len(fields), places))

    @property
    def size(self) -> int:
        return len(self._data)

    def fingerprint(self, size: int) -> int:
        """A checksum of the file as it was at that size. Appending leaves it the same."""
        return zlib.crc32(self._data[max(0, size - _FINGERPRINT_BYTES) : size])

    @cached_property
    def last_time(self) -> float | None:
        """The time of the last sample. It is much cheaper than `last`."""
        offset = self._last_key()
        return None if offset is None else sum(map(_first_number, self._bodies(offset))) / 1000

    def blocks(self, start: float, end: float) -> Iterator[list[bytes]]:
        """The bodies of each key frame and its followers, from a sample before a stretch to one after it."""
        low, high = 0, len(self._data)
        while low + 1 < high:
            middle = (low + high) // 2
            key = next(self._find_keys(middle), None)
            low, high = (middle, high) if key and key[0] < start else (low, middle)
        for time, offset, _ in self._find_keys(low):
            yield list(islice(self._bodies(offset), 1 if time > end else None))
            if time > end:
                return

    def __iter__(self) -> Iterator[Sample]:
        for _, offset, _ in self.key_frames:
            yield from self._block(offset)

    def last(self) -> Sample | None:
        offset = self._last_key()
        return None if offset is None else next(self._block(offset, math.inf), None)

    def between(self, start: float, end: float) -> list[Sample]:
        """The samples of a stretch, and the one before it."""
        offsets = (self.key_frames[index][1] for index in self._blocks_between(start, end))
        return [sample for offset in offsets for sample in self._block(offset, start, end)]

    def at_each(self, times: Iterable[float]) -> list[Sample]:
        """The latest sample at or before each of the times, which are in order. No sample comes twice."""
        found: dict[float, Sample] = {}
        for _, group in groupby(times, self._block_at):
            wanted = list(group)
            samples = self.between(wanted[0], wanted[-1])
            known = [sample.time for sample in samples]
            places = (bisect_right(known, time) - 1 for time in wanted)
            found |= {known[place]: samples[place] for place in places if place >= 0}
        return list(found.values())

    def since(self, start: float) -> Iterator[Sample]:
        """The samples at and after a time, decoded as they are asked for."""
        for _, offset, _ in self.key_frames[self._block_at(start) :]:
            yield from (sample for sample in self._block(offset) if sample.time >= start)

    def outline(self, whole: Iterable[tuple[float, float]]) -> list[Sample]:
        """Every sample of a small file. Of a large one: those of the stretches `whole`, and evenly spread
        key frames between them, so that reading takes a bounded time."""
        if len(self._data) <= _OUTLINE_BYTES or not self.key_frames:
            return list(self)
        blocks = {index for start, end in whole for index in self._blocks_between(start, end)}
        key_bytes = sum(size for _, _, size in self.key_frames)
        stride = max(1, min(math.ceil(key_bytes / _OUTLINE_BYTES), len(self.key_frames) // _OUTLINE_MIN_KEYS))
        return [
            sample
            for index in sorted(blocks.union(range(0, len(self.key_frames), stride)))
            for sample in islice(self._block(self.key_frames[index][1]), None if index in blocks else 1)
        ]

    def bytes_between(self, start: float, end: float) -> int:
        """About how much of the file a stretch takes."""
        keys = self.key_frames
        return keys[self._block_at(end)][1] - keys[self._block_at(start)][1] if keys else 0

    def time_after(self, start: float, size: int) -> float:
        """The time that about so many bytes reach from `start`, or infinity if the file ends sooner."""
        offset = self.key_frames[self._block_at(start)][1] if self.key_frames else 0
        return next(self._find_keys(offset + size), (math.inf,))[0]

    def _blocks_between(self, start: float, end: float) -> range:
        return range(self._block_at(start), bisect_right(self._key_times, end))

    def _block_at(self, time: float) -> int:
        return max(0, bisect_right(self._key_times, time) - 1)

    @cached_property
    def _key_times(self) -> list[float]:
        return [time for time, _, _ in self.key_frames]

    @cached_property
    def key_frames(self) -> list[tuple[float, int, int]]:
        return list(self._find_keys(0))

    def _find_keys(self, offset: int) -> Iterator[tuple[float, int, int]]:
        """The time, offset and size of each sound key frame from there on."""
        offset -= 1
        while (offset := self._data.find(KEY_MARK, offset + 1)) >= 0:
            if body := next(self._bodies(offset), None):
                yield _first_number(body) / 1000, offset, len(body)

    def _last_key(self) -> int | None:
        offset = len(self._data)
        while (offset := self._data.rfind(KEY_MARK, 0, offset)) >= 0:
            if next(self._bodies(offset), None):
                return offset
        return None

    def _bodies(self, key_offset: int) -> Iterator[bytes]:
        """The bodies of a key frame and those that follow it, up to the next key frame or any damage."""
        data, offset = self._data, key_offset + len(KEY_MARK)
        while True:
            length = shift = 0
            for byte in data[offset : offset + 4]:
                length |= (byte & 127) << shift
                shift += 7
                offset += 1
                if byte < 128:
                    break
            body = data[offset : offset + length]
            offset += length + 5
            tail = data[offset - 5 : offset]
            if not body or tail[:4] != zlib.crc32(body).to_bytes(4, "little"):
                return
            yield body
            if tail[4:] != DELTA_MARK:
                return

    def _block(self, key_offset: int, start: float = -math.inf, end: float = math.inf) -> Iterator[Sample]:
        """The samples up to `end`, from the last at or before `start`. Earlier ones are never built."""
        decoder, now_ms, has_skipped = _Decoder(self._tables), 0, False
        for body in self._bodies(key_offset):
            time = (now_ms + _first_number(body)) / 1000
            if has_skipped and (time > start or time > end):
                has_skipped = False
                yield decoder.sample(now_ms / 1000)
            if time > end:
                return
            try:
                now_ms += decoder.apply(body)
            except (StopIteration, IndexError):  # frames that this header does not describe
                return
            has_skipped = time <= start
            if not has_skipped:
                yield decoder.sample(time)
        if has_skipped:
            yield decoder.sample(now_ms / 1000)


class _Decoder:
    """The tables of one block, as its frames change them."""

    def __init__(self, layout: list[_StoredTable]) -> None:
        self._layout = layout
        self._values: list[dict[int, list[Any]]] = [{} for _ in layout]
        self._changed: dict[int, list[int]] = {}  # since the last sample: keys, by the table's number
        self._tables: Tables = {}

    def apply(self, body: bytes) -> int:
        """Applies a frame, and returns its milliseconds."""
        numbers = _numbers(body)
        elapsed_ms = next(numbers)
        for number in numbers:
            _, width, places = self._layout[number]
            rows, changed, key = self._values[number], self._changed.setdefault(number, []), -1
            for _ in range(next(numbers)):
                head = next(numbers)
                key += 1 + next(numbers) if head & 1 else 1
                changed.append(key)
                if head < 2:
                    rows.pop(key, None)
                    continue
                values = rows.get(key)
                if values is None:
                    values = rows[key] = [None] * width
                for column in _set_bits(head >> 1):
                    code, place = next(numbers) - 1, places[column]
                    if place is not None:
                        change = (code >> 2) * _SCALES[code & 3]
                        values[place] = None if code < 0 else (values[place] or 0) + change
        return elapsed_ms

    def sample(self, time: float) -> Sample:
        tables = self._tables = dict(self._tables)
        for number, keys in self._changed.items():
            if table := self._layout[number][0]:
                values, rows = self._values[number], dict(tables.get(table, {}))
                for key in dict.fromkeys(keys):
                    if key in values:
                        rows[key] = tuple.__new__(table, values[key])
                    else:
                        rows.pop(key, None)
                tables[table] = rows
        self._changed = {}
        return Sample(time, tables)


@lru_cache(4096)
def _set_bits(mask: int) -> list[int]:
    return [bit for bit in range(mask.bit_length()) if mask >> bit & 1]


def _first_number(data: bytes) -> int:
    number = shift = 0
    for byte in data:
        number |= (byte & 127) << shift
        if byte < 128:
            break
        shift += 7
    return number


def _numbers(data: bytes) -> Iterator[int]:
    number = shift = 0
    for byte in data:
        if byte < 128:
            yield number | byte << shift
            number = shift = 0
        else:
            number |= (byte & 127) << shift
            shift += 7
