"""Appends samples as checksummed frames that hold only what changed (docs/record.md)."""

from __future__ import annotations

import json
import math
import zlib
from collections.abc import Sequence
from typing import Any

from tachograph.record import layout
from tachograph.record.tables import TABLES, Row, Tables

KEY_MARK = b"\xf5TKF"
DELTA_MARK = b"\xf6"
PAGE = 4096

# Frames between key frames. Uneven, so that key frames read alone cannot alias a periodic job.
_MIN_DELTAS, _EXTRA_DELTAS = 48, 64


class SampleEncoder:
    """Makes the frames of one file, which follow its `header`."""

    def __init__(self, tables: Sequence[Any], max_block_ratio: float = math.inf) -> None:
        """A key frame comes early once the frames after the last are `max_block_ratio` times its size."""
        self._tables = tables
        self._max_block_ratio, self._room = max_block_ratio, math.inf
        self._previous: Tables = {}
        self._previous_ms = 0
        self._until_key = 0
        columns = {table.__name__: table._fields for table in tables}
        self.header = json.dumps(columns, separators=(",", ":")).encode() + b"\n"

    def encode(self, time: float, tables: Tables) -> bytes:
        """The frame of a sample, whose rows must not be changed afterwards."""
        is_key = self._until_key == 0 or self._room <= 0
        if is_key:
            self._previous, self._previous_ms = {}, 0
        now_ms = max(round(time * 1000), self._previous_ms)
        body = bytearray()
        _put(body, now_ms - self._previous_ms)
        for number, table in enumerate(self._tables):
            old, new = self._previous.get(table, {}), tables.get(table, {})
            if old != new:
                _put(body, number)
                _put_rows(body, old, new)
        checksum = zlib.crc32(body)
        frame = bytearray(KEY_MARK if is_key else DELTA_MARK)
        _put(frame, len(body))
        self._until_key = _MIN_DELTAS + checksum % _EXTRA_DELTAS if is_key else self._until_key - 1
        self._room = self._max_block_ratio * len(body) if is_key else self._room - len(body)
        self._previous, self._previous_ms = tables, now_ms
        return bytes(frame + body + checksum.to_bytes(4, "little"))

    def restart(self) -> None:
        """Makes the next frame a key frame."""
        self._until_key = 0


class SampleWriter:
    """Appends samples to one file."""

    def __init__(self, path: str, tables: Sequence[Any] = TABLES, max_block_ratio: float = math.inf) -> None:
        self._encoder = SampleEncoder(tables, max_block_ratio)
        self._fd = layout.open_private(path)
        self._unwritten_header = self._encoder.header

    def append(self, time: float, tables: Tables) -> int:
        """Writes a sample, whose rows must not be changed afterwards, and returns its size.

        After an OSError the next one starts afresh.
        """
        frame = self._encoder.encode(time, tables)
        try:
            while self._unwritten_header:
                self._unwritten_header = layout.write_some(self._fd, self._unwritten_header)
            layout.write_whole(self._fd, frame)
        except OSError:
            self._encoder.restart()
            raise
        return len(frame)


def _put_rows(out: bytearray, old: dict[int, Row], new: dict[int, Row]) -> None:
    changed = sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key))
    _put(out, len(changed))
    last_key = -1
    for key in changed:
        row, before = new.get(key), old.get(key)
        mask, codes = 0, bytearray()
        for column, value in enumerate(row or ()):
            was = before[column] if before else None
            if value != was:
                mask |= 1 << column
                _put(codes, 0 if value is None else _code(value - (was or 0)))
        skips = key != last_key + 1
        _put(out, mask << 1 | skips)  # no changed column means that the row is gone
        if skips:
            _put(out, key - last_key - 1)
        last_key = key
        out += codes


def _code(change: int) -> int:
    """1 + (magnitude, sign, whether in pages). Zero is kept for a value that became unknown."""
    size = abs(change)
    in_pages = size % PAGE == 0
    return 1 + ((size // PAGE if in_pages else size) << 2 | (change < 0) << 1 | in_pages)


def _put(out: bytearray, number: int) -> None:
    while number > 127:
        out.append(number & 127 | 128)
        number >>= 7
    out.append(number)
