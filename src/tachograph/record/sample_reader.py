"""Reads what `sample_writer` wrote. A damaged frame costs the samples up to the next key frame."""

from __future__ import annotations

import mmap
import os
import random
import zlib
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import islice

from tachograph.record import schema
from tachograph.record.sample_writer import DELTA_MARK, KEY_MARK, PAGE
from tachograph.record.tables import HEAP_TABLES, TABLES, Row, Sample, Tables

_OUTLINE_BYTES = 400_000  # that a verdict can afford to decode
_OUTLINE_MIN_KEYS = 200  # however large each is
_OUTLINE_FIRST_BLOCKS, _OUTLINE_LAST_BLOCKS = 2, 5  # read whole, for the start-up and the failure
_OUTLINE_AROUND_SECONDS = 3
_FINGERPRINT_BYTES = 1024
_SCALES = (1, PAGE, -1, -PAGE)  # by a code's lowest two bits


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
        known = {table.__name__: table for table in (*TABLES, *HEAP_TABLES)}
        # Matched by name, so that tables and columns can be added without a new format.
        self._tables: list[tuple[type[Row] | None, int, list[int | None]]] = []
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
        samples = [] if offset is None else list(self._block(offset))
        return samples[-1] if samples else None

    def between(self, start: float, end: float) -> list[Sample]:
        """The samples of a stretch, and the one before it."""
        times = [time for time, _, _ in self.key_frames]
        blocks = self.key_frames[max(0, bisect_right(times, start) - 1) : bisect_right(times, end)]
        samples = [sample for _, offset, _ in blocks for sample in self._block(offset) if sample.time <= end]
        return samples[max(0, sum(sample.time <= start for sample in samples) - 1) :]

    def outline(self, moments: Sequence[float] = ()) -> list[Sample]:
        """Every sample of a short run. Of a long one: its start, its end, the samples around each
        of `moments`, and a spread of key frames between, so that reading takes a bounded time."""
        if len(self._data) <= _OUTLINE_BYTES or not self.key_frames:
            return list(self)
        count = len(self.key_frames)
        times = [time for time, _, _ in self.key_frames]
        whole = {*range(_OUTLINE_FIRST_BLOCKS), *range(count - _OUTLINE_LAST_BLOCKS, count)}
        shifts = (-_OUTLINE_AROUND_SECONDS, 0, _OUTLINE_AROUND_SECONDS)
        for moment in moments:
            whole.update(bisect_right(times, moment + shift) - 1 for shift in shifts)
        affordable = max(
            _OUTLINE_MIN_KEYS, _OUTLINE_BYTES * count // sum(size for _, _, size in self.key_frames)
        )
        spread = random.Random(0).sample(range(count), min(count, affordable))
        return [
            sample
            for index in sorted(whole.union(spread).intersection(range(count)))
            for sample in islice(self._block(self.key_frames[index][1]), None if index in whole else 1)
        ]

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

    def _block(self, key_offset: int) -> Iterator[Sample]:
        tables: Tables = {}
        now_ms = 0
        for body in self._bodies(key_offset):
            numbers = _numbers(body)
            try:
                now_ms += next(numbers)
                tables = self._apply(numbers, tables)
            except (StopIteration, IndexError):  # frames that this header does not describe
                return
            yield Sample(now_ms / 1000, tables)

    def _apply(self, numbers: Iterator[int], before: Tables) -> Tables:
        after = dict(before)
        for number in numbers:
            table, width, places = self._tables[number]
            rows = dict(before.get(table, {})) if table else {}
            key = -1
            for _ in range(next(numbers)):
                head = next(numbers)
                key += 1 + next(numbers) if head & 1 else 1
                if head < 2:
                    rows.pop(key, None)
                    continue
                values = list(rows.get(key) or [None] * width)
                for column in _set_bits(head >> 1):
                    code, place = next(numbers) - 1, places[column]
                    if place is not None:
                        change = (code >> 2) * _SCALES[code & 3]
                        values[place] = None if code < 0 else (values[place] or 0) + change
                if table:
                    rows[key] = tuple.__new__(table, values)
            if table:
                after[table] = rows
        return after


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
