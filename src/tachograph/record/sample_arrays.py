"""Decodes samples into arrays: what `record.sample_reader` does, for thousands of frames at once.

A frame must be parsed from its start, but no frame's layout depends on another's. So all are parsed in step,
a row at a time, and the changes of a column are added up only when that column is asked for.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tachograph.record.sample_reader import SampleFile
from tachograph.record.sample_writer import PAGE
from tachograph.record.tables import Row

Floats = NDArray[np.float64]  # unknown is NaN
Integers = NDArray[np.int64]

_MAX_NUMBER_BYTES = 9  # of LEB128, which hold 63 bits
_MAX_EXACT_VALUE = 2.0**62  # past this, a sum may overflow an int64
_MAX_CHANGE_PAGES = 2**60  # leaves room in an int64 for a code's two flag bits
_BITS_IN_BYTE = np.array([bin(byte).count("1") for byte in range(256)], np.uint8)


class Table:
    """One table's columns as arrays, with an entry for each row of each sample, by key and then by time."""

    def __init__(self, columns: Sequence[str], numbers: Integers, changes: Integers, ends: Integers) -> None:
        """`changes` has each changed row's frame, key, mask and first code; `ends`, where blocks end."""
        self._names, self._numbers, self._samples = columns, numbers, len(ends)
        self._decoded: dict[str, Floats] = {}
        changes = changes.take(np.argsort(changes[1] * len(ends) + changes[0]), axis=1)
        frames, keys, self._masks, self._codes_at = changes
        until = ends[frames]
        continues = (keys[1:] == keys[:-1]) & (frames[1:] < until[:-1])
        until[:-1] = np.where(continues, frames[1:], until[:-1])
        self._repeats = np.where(self._masks == 0, 0, until - frames)
        # Numbers each chain of changes. A new one starts in a key frame, and after a row was absent.
        self._chains = np.cumsum(np.append(True, ~continues | (self._masks[:-1] == 0)))[: len(frames)]
        self.keys: Integers = np.repeat(keys, self._repeats)
        before = np.cumsum(self._repeats) - self._repeats
        self.samples: Integers = np.repeat(frames - before, self._repeats) + np.arange(len(self.keys))

    def __getitem__(self, column: str) -> Floats:
        if column not in self._decoded:
            self._decoded[column] = np.repeat(self._after_each_change(column), self._repeats)
        return self._decoded[column]

    def before(self, column: str) -> Floats:
        """Each entry's value in the sample before."""
        follows = (np.diff(self.keys) == 0) & (np.diff(self.samples) == 1)
        return np.append(np.nan, np.where(follows, self[column][:-1], np.nan))[: len(self.keys)]

    def of_key(self, values: Floats, key: int = 0) -> Floats:
        """One row's part of `values`, with a place for every sample."""
        own = slice(*np.searchsorted(self.keys, (key, key + 1)))
        spread = np.full(self._samples, np.nan)
        spread[self.samples[own]] = values[own]
        return spread

    def one(self, column: str) -> Floats:
        """A column of a table that has only one row, with a place for every sample."""
        return self.of_key(self[column])

    def total(self, values: Floats) -> Floats:
        """The sum of the known values in each sample; unknown where it has no rows."""
        sums = np.bincount(self.samples, np.where(np.isnan(values), 0, values), self._samples)
        return np.where(np.bincount(self.samples, minlength=self._samples) > 0, sums, np.nan)

    def _after_each_change(self, column: str) -> Floats:
        bit = 1 << self._names.index(column) if column in self._names else 0
        has_changed = (self._masks & bit) != 0
        at = np.flatnonzero(has_changed)
        if not len(at):
            return np.full(len(has_changed), np.nan)
        codes = self._numbers[self._codes_at[at] + _bit_counts(self._masks[at] & (bit - 1))] - 1
        chains, is_unknown = self._chains[at], codes < 0
        scales = np.array([1, PAGE, -1, -PAGE])[codes & 3]
        restarts = np.append(True, (chains[1:] != chains[:-1]) | is_unknown[:-1])
        values = _running_sums((codes >> 2) * scales, restarts).astype(np.float64)
        if codes.max() >= _MAX_EXACT_VALUE / PAGE:  # some network file systems claim more than an int64 holds
            approximate = _running_sums((codes >> 2) * scales.astype(np.float64), restarts)
            values = np.where(abs(approximate) < _MAX_EXACT_VALUE, values, approximate)
        values[is_unknown] = np.nan
        latest = np.cumsum(has_changed) - 1
        return np.where((latest >= 0) & (chains[latest] == self._chains), values[latest], np.nan)


class Samples:
    """The decoded samples from `start` to `end`, and some on either side."""

    def __init__(self, file: SampleFile, start: float, end: float) -> None:
        self._columns = file.columns
        self._tables: dict[str, Table] = {}
        blocks = list(file.blocks(start, end))
        while len(undescribed := self._parse(blocks)):
            kept = np.split(~np.isin(np.arange(len(self.times)), undescribed), np.unique(self._ends))
            blocks = [
                block[: np.cumprod(is_kept).sum()] for block, is_kept in zip(blocks, kept) if is_kept[0]
            ]

    def __getitem__(self, table: type[Row]) -> Table:
        name = table.__name__
        if name not in self._tables:
            changes = np.concatenate([np.empty((4, 0), np.int64), *self._changes.get(name, ())], axis=1)
            self._tables[name] = Table(self._columns.get(name, ()), self._numbers, changes, self._ends)
        return self._tables[name]

    def _parse(self, blocks: list[list[bytes]]) -> Integers:
        """Finds each frame's time and changed rows, and returns those that the header does not describe."""
        bodies = list(chain.from_iterable(blocks))
        self._numbers, last_bytes = _numbers(np.frombuffer(b"".join(bodies), np.uint8))
        edges = np.searchsorted(last_bytes, np.cumsum([0, *map(len, bodies)]))
        sizes = np.array([len(block) for block in blocks], np.int64)
        self._ends: Integers = np.repeat(np.cumsum(sizes), sizes)
        is_key = np.diff(self._ends, prepend=-1) != 0
        self.times: Floats = _running_sums(self._numbers.take(edges[:-1], mode="clip"), is_key) / 1000
        at, ends = edges[:-1] + 1, edges[1:]
        self._changes = {
            name: list(_changed_rows(self._numbers, at, ends, place))
            for place, name in enumerate(self._columns)
        }
        return np.flatnonzero(at != ends)


def _changed_rows(numbers: Integers, at: Integers, ends: Integers, table: int) -> Iterator[Integers]:
    """One table's first changed row in every frame, then its second, and so on. Moves `at` past them."""
    frames = np.flatnonzero((at < ends) & (numbers.take(at, mode="clip") == table))
    counts = np.minimum(numbers.take(at[frames] + 1, mode="clip"), ends[frames] - at[frames])
    order = np.argsort(-counts, kind="stable")
    frames, counts = frames[order], counts[order]
    places, keys = at[frames] + 2, np.full(len(frames), -1)
    for active in np.searchsorted(-counts, -np.arange(counts.max(initial=0))).tolist():
        place, key = places[:active], keys[:active]
        head = numbers.take(place, mode="clip")
        masks, skips = head >> 1, head & 1
        key += 1 + skips * numbers.take(place + 1, mode="clip")
        place += 1 + skips
        yield np.array([frames[:active], key, masks, place])
        place += _bit_counts(masks)
    at[frames] = places


def _bit_counts(masks: Integers) -> Integers:
    """NumPy 1 has no `bitwise_count`. The product's top byte is the sum of all eight bytes' counts."""
    by_byte = _BITS_IN_BYTE.take(masks.view(np.uint8)).view(np.int64)
    return (by_byte * 0x0101010101010101) >> 56


def _numbers(data: NDArray[np.uint8]) -> tuple[Integers, Integers]:
    """Each LEB128 number, and the place of its last byte."""
    last_bytes = np.flatnonzero(data < 128)
    lengths = np.diff(last_bytes, prepend=-1)
    numbers = data[last_bytes].astype(np.int64)
    longer = np.flatnonzero(lengths > 1)
    for back in range(1, _MAX_NUMBER_BYTES):
        numbers[longer] = numbers[longer] << 7 | data[last_bytes[longer] - back] & 127
        longer = longer[lengths[longer] > back + 1]
    for index in longer.tolist():  # a change too large to hold exactly, so it is kept in whole pages
        own = data[last_bytes[index] + 1 - lengths[index] : last_bytes[index] + 1].tolist()
        code = sum((byte & 127) << 7 * place for place, byte in enumerate(own)) - 1
        numbers[index] = 1 + (
            min((code >> 2) // (1 if code & 1 else PAGE), _MAX_CHANGE_PAGES) << 2 | code & 2 | 1
        )
    return numbers, last_bytes


def _running_sums(changes: NDArray[Any], restarts: NDArray[np.bool_]) -> Any:
    """Cumulative sums that begin again wherever `restarts` is true."""
    sums = np.cumsum(changes)
    return sums - (sums - changes)[restarts][np.cumsum(restarts) - 1]
