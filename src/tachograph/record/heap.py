"""What the job's lines held, over time (docs/record.md)."""

from __future__ import annotations

import os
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

    @property
    def untouched(self) -> int:
        return self.requested - self.amount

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
        self._sites: dict[int, StackTotal] | None = None

    def between(self, start: float, end: float) -> list[HeapState]:
        return [self._state(sample) for sample in self.samples.between(start, end)]

    def _state(self, sample: Sample) -> HeapState:
        if self._sites is None:
            self._sites = _read_sites(self._path + layout.HEAP_SITES_SUFFIX)
        entries = [
            self._sites[key]._replace(
                requested=row.bytes or 0,
                amount=row.resident or 0,
                is_measured=row.resident is not None,
                small_objects=row.small_objects or 0,
                allocated_at=None if row.newest_ms is None else row.newest_ms / 1000,
            )
            for key, row in sample.rows(HeapSite).items()
            if key in self._sites
        ]
        return HeapState(sample.time, entries, sample.rows(HeapTotals))


def _read_sites(path: str) -> dict[int, StackTotal]:
    frames: dict[int, Frame] = {}
    sites: dict[int, StackTotal] = {}
    with suppress(FileNotFoundError), open(path, "rb") as lines:
        for line in lines:
            entry = schema.parse_line(line, lambda it: schema.is_heap_frame(it) or schema.is_heap_site(it))
            if schema.is_heap_frame(entry):
                frames[entry["frame"]] = Frame(*(entry[name] for name in Frame._fields))
            elif entry and all(key in frames for key in entry["stack"]):  # a full store may have torn one
                stack = tuple(frames[key] for key in entry["stack"])
                sites[entry["site"]] = StackTotal(entry["pid"], stack, entry["library"], entry["arena"], 0, 0)
    return sites
