"""The collectives that each rank has begun."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from tachograph.common.token_bucket import TokenBucket
from tachograph.common.units import MIB
from tachograph.heap import layout
from tachograph.heap.calls import Head, RankFile
from tachograph.record.collectives import LATEST_AT_REST, CollectiveWriter
from tachograph.record.events import RankJoined
from tachograph.record.frames import Stack
from tachograph.record.tables import Tables
from tachograph.recorder.sampler.probes.base import EventQueue, Probe
from tachograph.recorder.sampler.probes.member import Member
from tachograph.recorder.sampler.probes.processes import ProcessesProbe
from tachograph.recorder.shared import SharedState
from tachograph.system import procfs
from tachograph.system.source import Sources

_GAP_SHARE, _MIN_GAP_SECONDS, _MAX_GAP_SECONDS = 1 / 100, 0.9, 30  # of the run so far, between snapshots
_BYTES_PER_SECOND, _BURST_BYTES = 40, MIB
# A rank that has stopped calling gets a snapshot, in case all is killed. Slow steps must not overdraw.
_REST_SECONDS, _URGENT_REST_SECONDS = 1.5, 30
_SEARCHES = 3  # after a rank has joined, since its process may not have been found yet


@dataclass
class _Rank:
    member: Member
    file: RankFile
    head: Head | None = None
    moved_at: float = 0
    written: int = 0  # how many of its calls
    is_written_at_rest: bool = True


class CollectivesProbe(Probe):
    """Polls the counts in the ranks' heap files, and writes snapshots to a stream of their own."""

    subject = "the job's collectives"
    period = 0.2

    def __init__(
        self,
        processes: ProcessesProbe,
        events: EventQueue,
        shared: SharedState,
        folder: str,
        heap_folder: str,
    ) -> None:
        self.moved_at: float | None = None  # when any rank last began one
        self.world_size = 0
        self._ranks_seen: set[int] = set()
        self._processes, self._events, self._shared = processes, events, shared
        self._folder, self._heap_folder = folder, heap_folder
        self._budget_file = procfs.KernelFile(os.path.join(heap_folder, layout.BUDGET_NAME))
        self._sources = Sources(time.time() - shared.now())
        self._writer: CollectiveWriter | None = None
        self._space = TokenBucket(_BYTES_PER_SECOND, _BURST_BYTES)
        self._ranks: dict[int, _Rank] = {}
        self._joined, self._searches = bytes(8), 0
        self._written_at = 0.0

    @property
    def ranks_seen(self) -> int:
        return len(self._ranks_seen)

    def read(self, is_last: bool = False) -> Tables:
        now = self._events.now()
        self._find_ranks()
        living = self._processes.members
        dead = [key for key, it in self._ranks.items() if living.get(it.member.pid) is not it.member]
        for rank in self._ranks.values():
            self._poll(rank, now)
        has_room = self._space.left(now) > 0
        rest = 0 if is_last else _REST_SECONDS if has_room else _URGENT_REST_SECONDS
        resting = [
            key
            for key, rank in self._ranks.items()
            if not rank.is_written_at_rest and (key in dead or now - rank.moved_at >= rest)
        ]
        gap = min(max(_MIN_GAP_SECONDS, now * _GAP_SHARE), _MAX_GAP_SECONDS)
        has_news = (self.moved_at or 0) > self._written_at
        if resting or (has_news and has_room and now - self._written_at >= gap):
            self._snapshot(now, resting)
        for key in dead:
            self._ranks.pop(key).file.close()
        return {}

    def read_last(self) -> Tables:
        return self.read(is_last=True)

    def _find_ranks(self) -> None:
        joined = self._budget_file.read()[layout.BUDGET_RANKS_AT :][:8]
        if joined != self._joined:
            self._joined, self._searches = joined, _SEARCHES
        if not self._searches:
            return
        self._searches -= 1
        for member in self._processes.members.values():
            name = f"{member.pid}-{member.stat.start_ticks}{layout.SUFFIX}"
            describe = partial(self._describe, member.pid)
            with suppress(FileNotFoundError):
                if member.key not in self._ranks and (
                    file := RankFile.open(os.path.join(self._heap_folder, name), describe)
                ):
                    self._ranks[member.key] = _Rank(member, file)

    def _describe(self, pid: int, stack: Stack) -> Stack:
        return tuple(self._sources.describe(frame, pid) for frame in stack)

    def _poll(self, rank: _Rank, now: float) -> None:
        old, head = rank.head, rank.file.head()
        if head.rank >= 0 and (old is None or old[:3] != head[:3]):
            rank.member.rank, self.world_size = head.rank, head.world_size
            self._ranks_seen.add(head.rank)
            group = {"world_size": head.world_size, "has_subgroups": bool(head.has_subgroups)}
            self._events.add(RankJoined(id=rank.member.key, rank=head.rank, **group))  # type: ignore[arg-type]
        if head.made != (old.made if old else 0):
            rank.moved_at, rank.is_written_at_rest = now, False
            self.moved_at = now
        rank.head = head

    def _snapshot(self, now: float, resting: list[int]) -> None:
        found = {}
        for key, rank in self._ranks.items():
            if rank.head and (made := rank.head.made):
                since = min(rank.written, made - (LATEST_AT_REST if key in resting else 1))
                found[key], rank.written = rank.file.collectives(since, self._shared.origin), made
                rank.is_written_at_rest |= key in resting
        self._written_at = now
        try:
            self._writer = self._writer or CollectiveWriter(self._folder)
            self._space.spend(self._writer.append(now, found, resting))
        except OSError as error:
            self._shared.warn_of_store(error)
