"""Reads one recorder's stacks, for a moment or a stretch."""

from __future__ import annotations

import math
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple, TypeVar

from tachograph.record import layout, schema
from tachograph.record.frames import Frame, Stack
from tachograph.record.slice_file import Entry, Row, SliceFile
from tachograph.record.stacks import (
    SLEPT,
    STATES,
    STILL_ASLEEP,
    CpuTime,
    Loop,
    Position,
    Slice,
    Spent,
    StackSample,
    Tables,
    Tally,
    Thread,
    Wait,
    follow,
)

_LOOP_MARGIN_LINES = 2  # a loop's quick lines, such as its `while`, are seldom caught

Label = TypeVar("Label", bound=Hashable)


class _Piece(NamedTuple):
    """The part of a stored slice that lies in a stretch."""

    start: float
    end: float
    share: float
    tables: Tables


class StackHistory:
    """One recorder's stacks. A question costs about the same however long the run or the stretch is."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = os.fspath(folder)

    @cached_property
    def _names(self) -> _Names:
        """Read after the slices have been listed, so that it has all that they refer to."""
        return _Names(os.path.join(self._folder, layout.STACK_NAMES) if self.end else os.devnull)

    @cached_property
    def _recent(self) -> list[tuple[Entry, Tables]]:
        """Read at once, because a running recorder deletes these files."""
        names: list[str] = []
        with suppress(FileNotFoundError):
            names = sorted(
                it for it in os.listdir(self._folder) if it.startswith(layout.STACK_SAMPLES_PREFIX)
            )
        files = [SliceFile(os.path.join(self._folder, name)) for name in names[-layout.STACK_SEGMENTS :]]
        return [(entry, tables) for file in files for entry in file.entries if (tables := _read(file, entry))]

    @cached_property
    def _levels(self) -> list[SliceFile]:
        return [SliceFile(os.path.join(self._folder, name)) for name in layout.STACK_LEVELS]

    @property
    def end(self) -> float | None:
        """The time up to which there are stacks, or None if there are none."""
        last = [*(entry for entry, _ in self._recent[-1:]), *self._levels[0].entries[-1:]]
        return max(entry.end for entry in last) / 1000 if last else None

    def at(self, time: float = math.inf) -> list[Position]:
        """Where each living thread was last seen, at or before `time`.

        Before the last minute, that is at the end of a slice. Each position has its own time.
        """
        positions: dict[int, Row] = {}
        known, finest = 0, self._levels[0]
        for entry in reversed(finest.until(time * 1000)):
            if tables := _read(finest, entry):
                positions, known = {row[0]: row[1:] for row in tables.positions}, entry.end
                break
        for entry, tables in self._recent:
            if known <= entry.start <= time * 1000:
                follow(
                    positions, entry.start, (it for it in tables.spent if entry.start + it[5] <= time * 1000)
                )
        return [
            Position(*named, seen / 1000, since / 1000, ran / 1000 if named[2] == SLEPT else None)
            for thread, (stack, wait, state, seen, since, ran) in positions.items()
            if (named := self._names.resolve(thread, stack, wait, state))
        ]

    def total(self, start: float = 0, end: float = math.inf) -> Slice:
        """Where the time of a stretch went."""
        end = max(start, min(end, self.end or start))
        return self._add_up(self._cover(start * 1000, end * 1000))._replace(start=start, end=end)

    def tallies(
        self,
        is_wanted: Callable[[Thread], bool],
        label: Callable[[Thread, Stack, str], Label],
        start: float = 0,
        end: float = math.inf,
        count: int = 1,
    ) -> list[Tally]:
        """Seconds by label, in roughly `count` uneven slices or as many as were kept. A gap has none.

        Each thread is asked about once, and each of its stacks.
        """
        threads: dict[int, bool] = {}
        labels: dict[Label | None, int] = {None: 0}  # numbered, since a label may be slow to hash
        numbers: dict[Row, int] = {}

        def number_of(thread: int, stack: int, state: int) -> int:
            if thread not in threads:
                threads[thread] = bool((who := self._names.thread(thread)) and is_wanted(who))
            named = self._names.resolve(thread, stack, 0, state) if threads[thread] else None
            return labels.setdefault(label(*named[:3]) if named else None, len(labels))

        found = []
        for group in self._groups(start, end, count):
            ms: dict[int, float] = defaultdict(float)
            for piece in group:
                for row in piece.tables.spent:
                    if (number := numbers.get(key := (row[0], row[1], row[3]))) is None:
                        number = numbers[key] = number_of(*key)
                    ms[number] += row[4] * piece.share
            names = list(labels)
            seconds = {names[number]: amount / 1000 for number, amount in ms.items() if number}
            found.append(Tally(group[0].start / 1000, group[-1].end / 1000, seconds, _cpu_of(group)))
        return found

    def _groups(self, start: float, end: float, count: int) -> list[list[_Piece]]:
        start, end = start * 1000, min(end, self.end or start) * 1000
        length = (end - start) / count
        groups: list[list[_Piece]] = []
        for piece in self._cover(start, end, 2 * length):
            # Half of a piece may stick out, or pieces of just under the length would never be joined.
            if groups and (piece.start + piece.end) / 2 - groups[-1][0].start <= length:
                groups[-1].append(piece)
            else:
                groups.append([piece])
        return groups

    def samples(self, start: float = 0, end: float = math.inf) -> list[StackSample]:
        """The single samples of a stretch, in order. They are kept for the last minute at least."""
        return [
            StackSample(*named, (entry.start + offset) / 1000, ms / 1000)
            for entry, tables in self._recent
            for thread, stack, wait, state, ms, offset in tables.spent
            if start * 1000 <= entry.start + offset <= end * 1000
            and (named := self._names.resolve(thread, stack, wait, state))
        ]

    def loop(self, thread: Thread, time: float, window: float) -> Loop | None:
        """The code that a thread kept to in the `window` seconds before `time`, and since when it has.

        None if it was not seen, or its stacks have not even their outermost function in common.
        """
        end = min(time, self.end or 0) * 1000
        stacks = set().union(*(self._stacks_of(thread, it) for it in self._cover(end - window * 1000, end)))
        if not stacks or not all(stacks):
            return None
        depth = len(list(takewhile(lambda frames: len(set(frames)) == 1, zip(*map(reversed, stacks)))))
        depth = min(depth, min(map(len, stacks)) - 1)
        if len({(stack[-depth - 1].file, stack[-depth - 1].function) for stack in stacks}) > 1:
            depth -= 1  # one line calls several functions
        if depth < 0:
            return None
        lines = sorted({stack[-depth - 1] for stack in stacks}, key=lambda frame: frame.line or 0)
        some = next(iter(stacks))
        loop = Loop(some[len(some) - depth :], tuple(lines), len(stacks), 0)
        return loop._replace(since=self._entered(loop, thread, 0, end) / 1000)

    def _entered(
        self, loop: Loop, thread: Thread, start: float, end: float, longest: float = math.inf
    ) -> float:
        """Goes back to the last piece in which the thread was elsewhere, and then looks closer at that."""
        since = end
        for piece in reversed(list(self._cover(start, end, longest))):
            stacks = self._stacks_of(thread, piece)
            if not stacks or not all(_is_inside(stack, loop) for stack in stacks):
                length = piece.end - piece.start
                return piece.end if length > longest else self._entered(loop, thread, *piece[:2], length / 2)
            since = piece.start
        return since

    def _stacks_of(self, thread: Thread, piece: _Piece) -> set[Stack]:
        keys = {row[:4] for row in piece.tables.spent if self._names.thread(row[0]) == thread}
        return {named[1] for key in keys if (named := self._names.resolve(*key))}

    def _cover(
        self, start: float, end: float, longest: float = math.inf, level: int = len(layout.STACK_LEVELS) - 1
    ) -> Iterator[_Piece]:
        """The fewest pieces that make up a stretch: long slices in its middle, shorter ones at its ends."""
        if start >= end:
            return
        if level < 0:
            recent = ((entry, it) for entry, it in self._recent if entry.start < end and start < entry.end)
            yield from (_clip(entry, tables, start, end) for entry, tables in recent)
            return
        file, covered = self._levels[level], start
        for entry in file.overlapping(start, end):
            fits = start <= entry.start and entry.end <= end and entry.end - entry.start <= longest
            is_finest = level == 0 and not (self._recent and self._recent[0][0].start <= entry.start)
            if (fits or is_finest) and (tables := _read(file, entry)):
                yield from self._cover(covered, entry.start, longest, level - 1)
                yield _clip(entry, tables, start, end)
                covered = entry.end
        yield from self._cover(covered, end, longest, level - 1)

    def _add_up(self, pieces: Iterable[_Piece]) -> Slice:
        ms: dict[Row, float] = Counter()  # type: ignore[assignment]
        pieces = list(pieces)
        for piece in pieces:
            for row in piece.tables.spent:
                ms[row[0], row[1], row[2], 2 if row[3] == STILL_ASLEEP else row[3]] += row[4] * piece.share
        spent = [
            Spent(*named, it / 1000) for key, it in ms.items() if it and (named := self._names.resolve(*key))
        ]
        start, end = (pieces[0].start, pieces[-1].end) if pieces else (0, 0)
        return Slice(start / 1000, end / 1000, spent, _cpu_of(pieces))


def _cpu_of(pieces: list[_Piece]) -> dict[int, CpuTime]:
    cpu: dict[int, CpuTime] = {}
    for piece in pieces:
        scale = piece.share / 1000
        for process, ran, waited, threads in piece.tables.cpu:
            old = cpu.get(process, (0, 0, 0))
            cpu[process] = CpuTime(old[0] + ran * scale, old[1] + waited * scale, max(old[2], threads))
    return cpu


def _read(file: SliceFile, entry: Entry) -> Tables | None:
    tables = file.read(entry)
    return Tables(*tables[: len(Tables._fields)]) if tables else None


def _clip(entry: Entry, tables: Tables, start: float, end: float) -> _Piece:
    start, end = max(start, entry.start), min(end, entry.end)
    return _Piece(start, end, (end - start) / (entry.end - entry.start), tables)


def _is_inside(stack: Stack, loop: Loop) -> bool:
    depth, first, last = len(loop.callers), loop.lines[0], loop.lines[-1]
    if len(stack) <= depth or stack[len(stack) - depth :] != loop.callers:
        return False
    frame = stack[-depth - 1]
    if (frame.file, frame.function) != (first.file, first.function):
        return False
    if not (frame.line and first.line and last.line):
        return True
    return first.line - _LOOP_MARGIN_LINES <= frame.line <= last.line + _LOOP_MARGIN_LINES


class _Names:
    """The file of names. Each is a line that is known by its offset, so only those in use are parsed."""

    def __init__(self, path: str) -> None:
        self._content = b""
        with suppress(FileNotFoundError), open(path, "rb") as file:
            self._content = file.read()
        self._threads: dict[int, Thread | None] = {}
        self._stacks: dict[int, Stack | None] = {0: ()}
        self._frames: dict[int, Frame | None] = {}
        self._waits: dict[int, Wait | None] = {0: None}

    def resolve(
        self, thread: int, stack: int, wait: int, state: int
    ) -> tuple[Thread, Stack, str, Wait | None] | None:
        who, where = self.thread(thread), self._stack(stack)
        if who is None or where is None or state > STILL_ASLEEP:
            return None
        return who, where, SLEPT if state == STILL_ASLEEP else STATES[state], self._wait(wait)

    def thread(self, offset: int) -> Thread | None:
        if offset not in self._threads:
            fields = self._line(offset, schema.is_stack_thread)
            self._threads[offset] = fields and Thread(*fields)
        return self._threads[offset]

    def _stack(self, offset: int) -> Stack | None:
        if offset not in self._stacks:
            offsets = self._line(offset, schema.is_stack) or ()
            frames = tuple(filter(None, map(self._frame, offsets)))
            self._stacks[offset] = frames if offsets and len(frames) == len(offsets) else None
        return self._stacks[offset]

    def _frame(self, offset: int) -> Frame | None:
        if offset not in self._frames:
            fields = self._line(offset, schema.is_stack_frame)
            self._frames[offset] = fields and Frame(*fields)
        return self._frames[offset]

    def _wait(self, offset: int) -> Wait | None:
        if offset not in self._waits:
            fields = self._line(offset, schema.is_stack_wait)
            self._waits[offset] = fields and Wait(fields[0], fields[1], tuple(fields[2]), fields[3])
        return self._waits[offset]

    def _line(self, offset: int, check: schema.Check) -> Any:
        content = self._content
        return schema.parse(content[offset : content.find(b"\n", offset) + 1], check)
