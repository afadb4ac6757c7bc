"""What the job's lines held, over time (docs/record.md)."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from tachograph.record import layout, schema
from tachograph.record.frames import Frame, Stack
from tachograph.record.sample_reader import SampleFile
from tachograph.record.tables import HeapSite, HeapTotals, Sample

WHOLE_JOB = 0  # the key of the job's own `HeapTotals`; the others are pids

_MAX_GAP_SECONDS = 60  # between two snapshots


class StackTotal(NamedTuple):
    """One entry of a profile: what belongs to one stack of one process, through one native library."""

    pid: int
    stack: Stack  # empty for a thread with no Python stack
    library: str | None
    arena: bool  # the library shares it out by itself, so the stack shows only who asked first
    requested: int
    amount: int  # of memory, the part of `requested` that is known to be resident
    allocated_at: float | None = None  # its latest large block; kept only for a process that has died
    small_objects: int = 0  # the part of `requested` that Python may have handed to another line
    is_measured: bool = True  # if not, `amount` is 0 and says nothing
    block_size: int | None = None  # the mean, weighted by bytes; release 0.1.0 did not record it

    @property
    def untouched(self) -> int:
        return self.requested - self.amount

    @property
    def blocks(self) -> int | None:
        """How many blocks make up most of it."""
        return round(self.requested / self.block_size) if self.block_size else None

    @property
    def site(self) -> tuple[object, ...]:
        """What stays the same from one snapshot to the next."""
        return self.pid, self.stack, self.library, self.arena


class HeapState(NamedTuple):
    """One snapshot of every process's heap."""

    time: float
    entries: list[StackTotal]
    totals: dict[int, HeapTotals]

    def is_alive(self, pid: int) -> bool:
        return pid in self.totals and not self.totals[pid].has_died

    @property
    def living(self) -> set[int]:
        return {pid for pid in self.totals if pid != WHOLE_JOB and self.is_alive(pid)}

    def entries_of(self, pid: int) -> list[StackTotal]:
        return [entry for entry in self.entries if entry.pid == pid]

    # These add up what is known.

    def memory(self, pids: Iterable[int]) -> int:
        return sum(filter(None, (self.totals[pid].memory for pid in pids)))

    def unlisted(self, pids: Iterable[int]) -> int:
        return sum(filter(None, (self.totals[pid].unlisted for pid in pids)))

    def retained(self, pids: Iterable[int]) -> int:
        return sum(filter(None, (self.totals[pid].retained for pid in pids)))

    @property
    def job_memory(self) -> int:
        return self.memory(self.totals.keys() & {WHOLE_JOB})


NO_SNAPSHOT = HeapState(0, [], {})


class HeapHistory:
    """Snapshots of every process's heap. One that has died is in one more, as it was at its death."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._live, self._after_death = (_Stream(os.path.join(folder, name)) for name in layout.HEAP_STREAMS)

    def at(self, time: float) -> HeapState:
        """The latest snapshot at or before `time`."""
        return next(reversed(self.between(time, time)), NO_SNAPSHOT)

    def at_each(self, times: Iterable[float]) -> list[HeapState]:
        """The latest snapshot at or before each of the times, in order and without repeats."""
        return self._live.at_each(sorted(times))

    def between(self, start: float, end: float) -> list[HeapState]:
        """The snapshots of a stretch, and the one before it."""
        return [*self._live.between(start, end), *self._after_death.between(start, end)]

    def last(self) -> HeapState:
        """The latest snapshot with a live process in it."""
        final = self._live.samples.last()
        states = self._live.between(final.time - _MAX_GAP_SECONDS, final.time) if final else []
        return next(
            (state for state in reversed(states) if state.living),
            NO_SNAPSHOT,
        )

    def peak(self) -> HeapState:
        """The snapshot taken when the job held most."""
        final = self._live.samples.last()
        peak_ms = final.row(HeapTotals, WHOLE_JOB).peak_at_ms if final else None
        if peak_ms is None:
            return NO_SNAPSHOT
        # A full store may have refused that very one.
        nearby = self._live.between(peak_ms / 1000, peak_ms / 1000 + _MAX_GAP_SECONDS)
        return max(nearby, key=lambda state: state.job_memory, default=NO_SNAPSHOT)


class _Stream:
    def __init__(self, path: str) -> None:
        self.samples = SampleFile(path)  # before the sites, which then include all that it refers to
        self._path = path
        self._sites: _Sites | None = None

    def between(self, start: float, end: float) -> list[HeapState]:
        return [self._state(sample) for sample in self.samples.between(start, end)]

    def at_each(self, times: list[float]) -> list[HeapState]:
        return [self._state(sample) for sample in self.samples.at_each(times)]

    def _state(self, sample: Sample) -> HeapState:
        if self._sites is None:
            self._sites = _Sites(self._path + layout.HEAP_SITES_SUFFIX)
        entries = [
            site._replace(
                requested=row.bytes or 0,
                amount=row.resident or 0,
                is_measured=row.resident is not None,
                small_objects=row.small_objects or 0,
                block_size=row.block_size,
                allocated_at=None if row.newest_ms is None else row.newest_ms / 1000,
            )
            for key, row in sample.rows(HeapSite).items()
            if (site := self._sites.get(key))
        ]
        return HeapState(sample.time, entries, sample.rows(HeapTotals))


# Sites and frames are numbered together. A copy has zeros where a stretch never arrived.
_DEFINITION = re.compile(rb'(\{"(?:site|frame)": ?(\d{1,10}),[^\n\0]*)')


class _Sites:
    """The definitions in a `.sites` file. Days of short-lived workers make many, so each is parsed on use."""

    def __init__(self, path: str) -> None:
        self._lines: dict[int, bytes] = {}
        with suppress(FileNotFoundError), open(path, "rb") as file:
            self._lines = {int(key): line for line, key in _DEFINITION.findall(file.read())}
        self._frames: dict[int, Frame | None] = {}
        self._sites: dict[int, StackTotal | None] = {}

    def get(self, key: int) -> StackTotal | None:
        if key not in self._sites:
            self._sites[key] = self._site(key)
        return self._sites[key]

    def _site(self, key: int) -> StackTotal | None:
        entry = schema.parse(self._lines.get(key, b""), schema.is_heap_site)
        stack = tuple(filter(None, map(self._frame, entry["stack"] if entry else ())))
        if not entry or len(stack) < len(entry["stack"]):  # a full store may have torn a frame
            return None
        return StackTotal(entry["pid"], stack, entry["library"], entry["arena"], 0, 0)

    def _frame(self, key: int) -> Frame | None:
        if key not in self._frames:
            entry = schema.parse(self._lines.get(key, b""), schema.is_heap_frame)
            self._frames[key] = Frame(*(entry[name] for name in Frame._fields)) if entry else None
        return self._frames[key]
