"""The collectives that each rank began, over time (docs/record.md)."""

from __future__ import annotations

import heapq
import os
import zlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from tachograph.record import layout, schema
from tachograph.record.definitions import DefinitionReader, DefinitionWriter
from tachograph.record.frames import Stack
from tachograph.record.sample_reader import SampleFile
from tachograph.record.sample_writer import SampleWriter
from tachograph.record.tables import COLLECTIVE_TABLES, CollectiveCount, CollectiveStart, Row, Sample

POINT_TO_POINT = ("send", "recv", "batch")  # NCCL shows `batch_isend_irecv` only as a batch
LATEST_AT_REST = 32  # ranks that do not wait for each result can be this far apart when they hang

_SAMPLED = 4  # of each rank's collectives between two snapshots
_SLOTS = 1 + _SAMPLED + LATEST_AT_REST  # a process's rows of `CollectiveStart`


class CallSite(NamedTuple):
    """One type of collective, called from one place."""

    operation: str  # as torch.distributed names it, such as "all_reduce"
    stack: Stack  # empty on a thread with no Python stack, as in a backward pass on a GPU


class Collective(NamedTuple):
    """One call, by one rank."""

    # It counts from 1, and so is the same on all ranks that make the same calls. A send or receive is not
    # counted, and has the number of the collective before it.
    number: int
    site: CallSite
    time: float  # when the rank began it


class RankCollectives(NamedTuple):
    """What one process had begun by some moment."""

    counts: Mapping[CallSite, int]
    calls: Sequence[Collective]  # some of the latest, oldest first. The last is its very last.

    @property
    def begun(self) -> int:
        """The number of collectives, without sends and receives."""
        return sum(count for site, count in self.counts.items() if site.operation not in POINT_TO_POINT)


class CollectiveState(NamedTuple):
    """One snapshot. A process that has died is in one more."""

    time: float
    ranks: dict[int, RankCollectives]  # by the process's id


class CollectiveWriter:
    """Appends snapshots."""

    def __init__(self, folder: str) -> None:
        path = os.path.join(folder, layout.COLLECTIVES)
        self._samples = SampleWriter(path, COLLECTIVE_TABLES)
        self._definitions = DefinitionWriter(path + layout.HEAP_SITES_SUFFIX)
        self._sites: dict[int, dict[CallSite, int]] = {}

    def append(self, time: float, ranks: Mapping[int, RankCollectives], at_rest: Iterable[int] = ()) -> int:
        """Writes a snapshot, and returns its size.

        Of each rank's `calls` it keeps the last, and a `choose`n few. Of the ranks `at_rest`, which have
        stopped calling or have died, it keeps the last `LATEST_AT_REST` too.
        """
        counts: dict[int, Row] = {}
        starts: dict[int, Row] = {}
        resting = set(at_rest)
        self._sites = {process: self._sites.get(process, {}) for process in ranks}
        for process, rank in ranks.items():
            for site, count in rank.counts.items():
                counts[self._key(process, site)] = CollectiveCount(count)
            kept = [*rank.calls[-1:], *choose(rank.calls[:-1])]
            if process in resting:
                kept += [call for call in rank.calls[-LATEST_AT_REST:] if call not in kept]
            for slot, call in enumerate(kept, process * _SLOTS):
                key = self._key(process, call.site)
                starts[slot] = CollectiveStart(call.number, key, round(call.time * 1e6))
        size = self._definitions.flush()
        return size + self._samples.append(time, {CollectiveCount: counts, CollectiveStart: starts})

    def _key(self, process: int, site: CallSite) -> int:
        known = self._sites[process]
        if site not in known:
            known[site] = self._definitions.add_site(site.stack, process=process, operation=site.operation)
        return known[site]


def choose(calls: Sequence[Collective]) -> list[Collective]:
    """A few collectives, by a hash of their numbers. So nodes that never confer choose mostly the same."""
    collectives = (call for call in calls if call.site.operation not in POINT_TO_POINT)
    return sorted(heapq.nsmallest(_SAMPLED, collectives, key=lambda call: priority(call.number)))


def priority(number: int) -> int:
    """The lowest are kept. The product hides the checksum's regularity, which could favour one site."""
    return zlib.crc32(number.to_bytes(8, "little")) * 0x9E3779B1 & 0xFFFFFFFF


def arrivals(states: Iterable[CollectiveState]) -> dict[int, dict[int, Collective]]:
    """The stored collectives by number, then by process.

    Those of one number and operation are the same collective, if all ranks make the same calls.
    """
    found: dict[int, dict[int, Collective]] = {}
    for state in states:
        for process, rank in state.ranks.items():
            for call in rank.calls:
                if call.site.operation not in POINT_TO_POINT:
                    found.setdefault(call.number, {})[process] = call
    return found


class CollectiveHistory:
    """One recorder's snapshots. Times are on its own clock."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._path = os.path.join(folder, layout.COLLECTIVES)
        self._samples = SampleFile(self._path)  # before the sites, which then include all that it refers to
        self._sites: dict[int | None, tuple[int, CallSite] | None] = {None: None}

    def between(self, start: float, end: float) -> list[CollectiveState]:
        """The snapshots of a stretch, and the one before it."""
        return list(map(self._state, self._samples.between(start, end)))

    def outline(self) -> list[CollectiveState]:
        """A spread of snapshots from all of the run, with the last, in a bounded time."""
        last = self._samples.last()
        return list(map(self._state, self._samples.outline([(last.time, last.time)]))) if last else []

    def _state(self, sample: Sample) -> CollectiveState:
        counts: dict[int, dict[CallSite, int]] = {}
        calls: dict[int, list[Collective]] = {}
        for key, row in sample.rows(CollectiveCount).items():
            if (found := self._site(key)) and row.begun is not None:
                counts.setdefault(found[0], {})[found[1]] = row.begun
        for number, site, time_us in sample.rows(CollectiveStart).values():
            if (found := self._site(site)) and number is not None and time_us is not None:
                calls.setdefault(found[0], []).append(Collective(number, found[1], time_us / 1e6))
        for made in calls.values():
            made.sort(key=lambda call: (call.time, call.number))
        ranks = {process: RankCollectives(sites, calls.get(process, [])) for process, sites in counts.items()}
        return CollectiveState(sample.time, ranks)

    def _site(self, key: int | None) -> tuple[int, CallSite] | None:
        if key is not None and key not in self._sites:
            found = self._definitions.site(key, schema.is_call_site)
            self._sites[key] = found and (found[0]["process"], CallSite(found[0]["operation"], found[1]))
        return self._sites[key]

    @cached_property
    def _definitions(self) -> DefinitionReader:
        return DefinitionReader(self._path + layout.HEAP_SITES_SUFFIX)
