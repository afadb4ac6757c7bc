"""Chooses the lines that are to blame for a kill or for growth."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal

from tachograph.analysis import thresholds
from tachograph.analysis.episodes.copy_on_write import copy_on_write
from tachograph.analysis.episodes.growth import Growth, ended_by_a_spike, job_growth
from tachograph.analysis.episodes.spike import spike_before
from tachograph.analysis.kills import Kill, fatal_kill, job_kills
from tachograph.analysis.kills.usage import outside_usage
from tachograph.analysis.node import NodeModel
from tachograph.analysis.profile import heap
from tachograph.analysis.profile.history import lines_at
from tachograph.analysis.profile.model import LineTotal, Profile, lines_of
from tachograph.diagnosis.footprint_facts import recorder_took_much
from tachograph.diagnosis.origin import only_rank
from tachograph.diagnosis.rules import Cause, FindingKind
from tachograph.diagnosis.verdict import Place, place_of
from tachograph.record.frames import is_importing
from tachograph.record.run import ProcessInfo

_LinesByKey = dict[object, LineTotal]


@dataclass(frozen=True)
class Blame:
    """The lines that explain a kill or growth, worst first. There may be none."""

    profile: Profile  # at the kill, or at the end of the growth
    measure: Literal["held", "rise", "growth"] = "held"  # what made them suspects
    suspects: list[LineTotal] = field(default_factory=list)
    unproven: Sequence[LineTotal] = ()  # among those: their rise may be all another line's

    @property
    def culprits(self) -> list[LineTotal]:
        return [line for line in self.suspects if line.frame and line not in self.doubtful]

    @property
    def libraries(self) -> list[LineTotal]:
        """The suspects for which no line can be named."""
        return [line for line in self.suspects if not line.frame]

    @property
    def doubtful(self) -> list[LineTotal]:
        """The suspects that may only have been first to take memory which another line now keeps."""
        return [
            line
            for line in self.suspects
            if line.frame
            and (line in self.unproven or not _has_non_freelist_bytes(_non_freelist(line), line))
        ]


def blame(node: NodeModel, cause: Cause, findings: Collection[FindingKind]) -> Blame | None:
    """None where memory was no trouble, or the heap shows nothing of that time."""
    kills = [kill for kill in job_kills(node) if not kill.with_group]
    kill = fatal_kill(node) or (kills[-1] if kills else None)
    growth = job_growth(node) if "memory_growth" in findings else None
    if growth and not ended_by_a_spike(node):
        return for_growth(growth)
    if kill is None:
        is_about_memory = any(
            kind in findings for kind in ("memory_growth", "cow_growth", "allocator_retention")
        )
        return Blame(heap.at_peak(node)) if is_about_memory else None
    blamed = for_kill(node, kill, is_fatal=cause.kind == "oom_kill")
    return Blame(blamed.profile) if blamed and "memory_growth" in findings and not growth else blamed


def blamed_place(node: NodeModel, blamed: Blame | None, process: ProcessInfo | None = None) -> Place | None:
    """The worst line, in the process that holds most of it. Where none is blamed, only `process` is told."""
    if blamed and blamed.culprits:
        line = blamed.culprits[0]
        holder = node.process_with_pid(line.pid, blamed.profile.time)
        rank = only_rank(node) if holder is None or holder.rank is None else holder.rank
        return place_of(node.name, line.stack, rank, line.pid)
    return place_of(node.name, (), process.rank, process.pid) if process else None


def for_kill(node: NodeModel, kill: Kill, is_fatal: bool) -> Blame | None:
    """Blames what rose just before a kill, or else what was being filled, or else the largest holders."""
    final = heap.at_kill(node, kill)
    if final.account.counted < thresholds.STALE_HEAP_SHARE * kill.final_size:
        return None
    if _lies_outside_the_heap(node, kill, is_fatal):
        return Blame(final)
    if spike := spike_before(node, kill):
        rise = final.gained_since(heap.at(node, spike.start))
        return Blame(
            final, "rise", _significant(rise.lines, rise.account.counted, thresholds.RISE_EXPLAIN_SHARE)
        )
    if block := heap.being_filled(final):
        return Blame(final, "held", lines_of([block]))
    largest = _significant(final.lines, final.account.counted, thresholds.HOLDERS_EXPLAIN_SHARE)
    # Every job pays for its imports, so they are to blame only where nothing is larger.
    return Blame(final, "held", largest[:1] + [line for line in largest[1:] if not is_importing(line.stack)])


def for_growth(growth: Growth) -> Blame | None:
    """Blames the lines of the allocation points that kept gaining, by what they gained in the later part."""
    found = growth.in_heap
    if found is None:
        return None
    if not found.growers:
        return Blame(found.profile, "growth")
    times = found.growers[0].times
    middle = bisect_right(times, growth.end - thresholds.BLAME_GROWTH_SHARE * growth.seconds) - 1
    middle = max(0, min(middle, len(times) - 2))
    gains: Counter[object] = Counter()
    for grower in found.growers:
        gains[lines_of([grower.largest])[0].key] += grower.floors[-1] - grower.floors[middle]
    *history, at_end = (
        {line.key: line for line in lines_at(found.growers, index)} for index in range(middle, len(times))
    )
    rises = [at_end[key]._replace(amount=gain) for key, gain in gains.most_common()]
    min_share = 0 if growth.is_piling_up else thresholds.RISE_EXPLAIN_SHARE  # that has been shown already
    chosen = _significant(rises, thresholds.BLAME_GROWTH_SHARE * growth.amount, min_share)
    suspects = [at_end[rise.key] for rise in chosen]
    unproven = [line for line in suspects if not _rose_for_certain(line, history)]
    return Blame(found.profile, "growth", suspects, unproven)


def _rose_for_certain(line: LineTotal, history: list[_LinesByKey]) -> bool:
    if line.small_objects < thresholds.FREELIST_SHARE * line.amount:
        return True
    earlier = [_non_freelist(lines[line.key]) if line.key in lines else 0 for lines in history]
    floor = min([*earlier[(len(earlier) + 1) // 2 :], _non_freelist(line)])
    return _has_non_freelist_bytes(min(floor, _non_freelist(line) - earlier[0]), line)


def _non_freelist(line: LineTotal) -> int:
    return line.amount - line.small_objects


def _has_non_freelist_bytes(size: int, line: LineTotal) -> bool:
    """Whether `size` is enough to show that the line keeps its memory itself.

    Python passes floats, tuples, lists and dicts from one line to another through its free lists.
    """
    return size >= thresholds.NON_FREELIST_SHARE * line.amount


def _significant(lines: list[LineTotal], whole: float, min_share: float) -> list[LineTotal]:
    """The lines that matter, and none if all of them together explain too little."""
    if sum(max(0, line.amount) for line in lines) < min_share * whole:
        return []
    least = max(thresholds.CULPRIT_BYTES, thresholds.CULPRIT_SHARE * whole)
    return [line for line in lines if line.amount >= least] or lines[:1]


def _lies_outside_the_heap(node: NodeModel, kill: Kill, is_fatal: bool) -> bool:
    """Whether the memory was in pages that were copied on write, in files, or in processes not the job's."""
    job = max(node.sampled_peak, kill.final_size)
    is_minor = bool(kill.limit and job < thresholds.MINOR_SHARE * kill.limit) or kill.scope == "host"
    is_elsewhere = (
        is_minor and is_fatal and (any(outside_usage(node, kill)) or recorder_took_much(node, kill))
    )
    return is_elsewhere or copy_on_write(node) is not None
