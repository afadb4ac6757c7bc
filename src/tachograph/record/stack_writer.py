"""Appends samples of stacks, and folds them into ever longer slices (docs/record.md)."""

from __future__ import annotations

import json
import os
import random
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from tachograph.common.token_bucket import TokenBucket
from tachograph.common.units import KIB, MIB
from tachograph.record import layout, slice_file
from tachograph.record.frames import OMITTED, Frame, Stack, own_frame
from tachograph.record.slice_file import Row
from tachograph.record.stacks import ENDED, SLEPT, STATES, Tables, Thread, Wait, follow

_SEGMENT_MS = 60_000  # so the older of the two segments always completes the last minute

# A slice of the first level lasts a share of the run so far, or longer if its bytes a second run out.
_MIN_SLICE_MS, _MAX_SLICE_MS, _SLICE_SHARE = 900, 30_000, 1 / 600
_SLICE_BUDGET = 180, 2 * MIB
_NAMES_BUDGET = 50, 4 * MIB
_FOLD = 16  # slices in one of the next level
_ROWS_PER_THREAD = 24, 48, 64  # in a slice of each level

_MAX_REMEMBERED = 4096  # names of each kind. One that is forgotten is written again.
_MAX_UNWRITTEN_BYTES = 256 * KIB
_SLEPT = STATES.index(SLEPT)


class NameWriter:
    """Gives each thread, stack and wait its number, which is the offset of its line in the file of names."""

    def __init__(self, folder: str) -> None:
        self._path = os.path.join(folder, layout.STACK_NAMES)
        self._unwritten = b"\n"  # 0 stands for none
        self._size = len(self._unwritten)
        self._budget = TokenBucket(*_NAMES_BUDGET)
        self._has_room = True
        self._frames: dict[Frame, int] = {}
        self._stacks: dict[int, int] = {}  # by their hashes, which take less memory
        self._waits: dict[Wait, int] = {}

    def thread(self, thread: Thread) -> int:
        """A new number, which the caller keeps."""
        return self._add(thread)

    def stack(self, stack: Stack) -> int:
        """A compiler never runs out of new stacks. Over budget, two frames of each new one are kept."""
        if stack and not self._has_room and hash(stack) not in self._stacks:
            own = own_frame(stack)
            stack = (stack[0], OMITTED, own, OMITTED) if own and own != stack[0] else (stack[0], OMITTED)
        if stack and hash(stack) not in self._stacks:
            frames = [self._frames.get(it) or self._remember(self._frames, it, it) for it in stack]
            self._remember(self._stacks, hash(stack), frames)
        return self._stacks[hash(stack)] if stack else 0

    def wait(self, wait: Wait | None) -> int:
        if wait and not self._has_room and wait not in self._waits:
            wait = Wait(wait.kind, has_timeout=wait.has_timeout)
        return (self._waits.get(wait) or self._remember(self._waits, wait, wait)) if wait else 0

    def flush(self, now: float) -> None:
        """What a full store refuses is kept for the next time, so that the offsets stay true."""
        self._has_room = self._budget.left(now) > 0 and len(self._unwritten) < _MAX_UNWRITTEN_BYTES
        if self._unwritten:
            with open(layout.open_private(self._path), "wb", buffering=0) as file:
                while self._unwritten:
                    self._unwritten = layout.write_some(file.fileno(), self._unwritten)

    def _remember(self, known: dict[Any, int], key: object, fields: Sequence[object]) -> int:
        if len(known) >= _MAX_REMEMBERED:
            known.clear()
        known[key] = offset = self._add(fields)
        return offset

    def _add(self, fields: Sequence[object]) -> int:
        line = json.dumps(fields, separators=(",", ":")).encode() + b"\n"
        self._budget.spend(len(line))
        self._unwritten += line
        self._size += len(line)
        return self._size - len(line)


class _Fold:
    """The slice that one level is adding up."""

    def __init__(self, start: int, rows_per_thread: int) -> None:
        self.start = start
        self.count = 0
        self._limit = rows_per_thread
        self._ms: dict[int, dict[Row, int]] = {}
        self._cpu: dict[int, Row] = {}

    def add(self, tables: Tables) -> None:
        self.count += 1
        for row in tables.spent:
            if row[3] != ENDED:
                ms, key = self._ms.setdefault(row[0], {}), (row[1], row[2], min(row[3], _SLEPT))
                ms[key] = ms.get(key, 0) + row[4]
                if len(ms) > 2 * self._limit:
                    self._ms[row[0]] = thin(ms, self._limit)
        for process, ran, waited, threads in tables.cpu:
            old = self._cpu.get(process, (0, 0, 0))
            self._cpu[process] = old[0] + ran, old[1] + waited, max(old[2], threads)

    def tables(self, positions: list[Row]) -> Tables:
        spent: list[Row] = [
            (thread, *key, ms)
            for thread, rows in self._ms.items()
            for key, ms in sorted(thin(rows, self._limit).items())
        ]
        return Tables(spent, [(process, *row) for process, row in self._cpu.items()], positions)


def thin(amounts: dict[Row, int], limit: int) -> dict[Row, int]:
    """At most `limit` rows with the same total, in which each row's expected amount is its true one.

    Large rows stay as they are. Small ones are drawn at even steps through their running total.
    """
    if len(amounts) <= limit:
        return amounts
    kept: dict[Row, int] = {}
    rest = sum(amounts.values())
    for key in sorted(amounts, key=amounts.__getitem__, reverse=True):
        if amounts[key] * (limit - len(kept)) <= rest:
            break
        kept[key] = amounts[key]
        rest -= amounts[key]
    draws, drawn = limit - len(kept), 0
    running = random.randrange(rest or 1)
    for key in sorted(amounts.keys() - kept.keys()):
        running += amounts[key] * draws
        if rest and running >= rest * (drawn + 1):
            kept[key] = rest * (drawn + 1) // draws - rest * drawn // draws
            drawn += 1
    return kept


class StackWriter:
    """Writes one recorder's stacks. It holds no file open, and goes on after an OSError."""

    def __init__(self, folder: str) -> None:
        self.names = NameWriter(folder)
        self._folder = folder
        self._positions: dict[int, Row] = {}
        self._folds: dict[int, _Fold] = {}
        self._budget = TokenBucket(*_SLICE_BUDGET)
        self._segment = 0
        self._segment_start: int | None = None

    def append(self, start: int, end: int, samples: list[Row], cpu: list[Row], is_last: bool = False) -> None:
        """Writes the samples between two times in milliseconds. `Tables` describes the rows."""
        tables = Tables(samples, cpu, [])
        follow(self._positions, start, samples)
        if self._segment_start is None:
            self._segment_start = start
        writes = [(self._segment_name(self._segment), slice_file.encode(start, end, tables))]
        fold = self._fold(0, start, tables)
        length = min(max(_MIN_SLICE_MS, end * _SLICE_SHARE), _MAX_SLICE_MS)
        if is_last or (end - fold.start >= length and self._budget.left(end / 1000) > 0):
            writes += self._close(0, end)
            self._budget.spend(len(writes[1][1]))
            if end - self._segment_start >= _SEGMENT_MS and not is_last:
                self._segment, self._segment_start = self._segment + 1, end
                with suppress(FileNotFoundError):
                    os.unlink(
                        os.path.join(self._folder, self._segment_name(self._segment - layout.STACK_SEGMENTS))
                    )
        self.names.flush(end / 1000)
        for name, data in writes:
            with open(layout.open_private(os.path.join(self._folder, name)), "wb", buffering=0) as file:
                layout.write_whole(file.fileno(), data)

    def _fold(self, level: int, start: int, tables: Tables) -> _Fold:
        if level not in self._folds:
            self._folds[level] = _Fold(start, _ROWS_PER_THREAD[level])
        self._folds[level].add(tables)
        return self._folds[level]

    def _close(self, level: int, end: int) -> list[tuple[str, bytes]]:
        fold = self._folds.pop(level)
        tables = fold.tables([] if level else [(thread, *row) for thread, row in self._positions.items()])
        writes = [(layout.STACK_LEVELS[level], slice_file.encode(fold.start, end, tables))]
        if level + 1 < len(layout.STACK_LEVELS) and self._fold(level + 1, fold.start, tables).count >= _FOLD:
            writes += self._close(level + 1, end)
        return writes

    @staticmethod
    def _segment_name(number: int) -> str:
        return f"{layout.STACK_SAMPLES_PREFIX}{number:06}"
