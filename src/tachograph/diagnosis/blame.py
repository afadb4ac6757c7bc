"""Chooses the lines that are to blame for a kill or for growth."""

from __future__ import annotations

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
from tachograph.analysis.profile.model import LineTotal, Profile, lines_of
from tachograph.diagnosis.rules import Cause, FindingKind
from tachograph.record.frames import is_importing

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
        return _for_growth(node, growth)
    if kill is None:
        is_about_memory = any(
            kind in findings for kind in ("memory_growth", "cow_growth", "allocator_retention")
        )
        return Blame(heap.at_peak(node)) if is_about_memory else None
    final = heap.at_kill(node, kill)
    if final.account.counted < thresholds.STALE_HEAP_SHARE * kill.final_size:
        return None
    if ("memory_growth" in findings and not growth) or _lies_outside_the_heap(node, cause, kill):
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


def _for_growth(node: NodeModel, growth: Growth) -> Blame:
    """Blames the lines whose floor was still rising in the later part of the growth."""
    kill = fatal_kill(node)
    end = heap.at_kill(node, kill) if kill else heap.at(node, growth.end)
    seconds, looks = thresholds.BLAME_GROWTH_SHARE * growth.seconds, thresholds.BLAME_LOOKS
    moments = [heap.at(node, growth.end - seconds * step / looks) for step in range(looks, 0, -1)]
    distinct = list({it.time: it for it in moments if it.time < end.time}.values()) or moments[:1]
    history = [{line.key: line for line in profile.lines} for profile in distinct]
    rises = _still_rising(end.lines, history)
    steady = [rise for rise in rises if not _has_fallen(_amounts(rise, history), rise.amount)]
    gain = thresholds.BLAME_GROWTH_SHARE * growth.amount
    chosen = (
        _significant(steady, gain, thresholds.RISE_EXPLAIN_SHARE)
        or _significant(rises, gain, thresholds.RISE_EXPLAIN_SHARE)
        or _significant(_libraries_that_rose(end.lines, history), gain, thresholds.ARENAS_EXPLAIN_SHARE)
    )
    at_end = {line.key: line for line in end.lines}
    suspects = [at_end[rise.key] for rise in chosen]
    return Blame(end, "growth", suspects, [line for line in suspects if not _rose_for_certain(line, history)])


def _amounts(line: LineTotal, history: list[_LinesByKey]) -> list[int]:
    return [lines[line.key].amount if line.key in lines else 0 for lines in history]


def _still_rising(at_end: list[LineTotal], history: list[_LinesByKey]) -> list[LineTotal]:
    """The lines whose floor rose through the history and on to the end, each with its rise as its amount."""
    rises, half = [], max(1, len(history) // 2)
    for line in at_end:
        amounts = _amounts(line, history)
        early, late = min(amounts[:half]), min(amounts[half:], default=None)
        rise = line.amount - early
        if late is None or early + thresholds.STILL_RISING_SHARE * rise < late < line.amount:
            rises.append(line._replace(amount=rise))
    return sorted(rises, key=lambda line: -line.amount)


def _libraries_that_rose(at_end: list[LineTotal], history: list[_LinesByKey]) -> list[LineTotal]:
    """The same for libraries. A large arena's resident part is known in coarse steps, so it may pause."""
    rises = []
    for line in at_end:
        seen = [*_amounts(line, history), line.amount]
        if not line.frame and seen == sorted(seen) and len(set(seen)) >= thresholds.ARENA_MIN_LEVELS:
            rises.append(line._replace(amount=line.amount - seen[0]))
    return sorted(rises, key=lambda line: -line.amount)


def _has_fallen(amounts: list[int], rise: int) -> bool:
    """Whether it makes the teeth of a sawtooth, which can seem to rise by the luck of when they were seen."""
    return any(old - new > thresholds.SAWTOOTH_FALL_SHARE * rise for old, new in zip(amounts, amounts[1:]))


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


def _lies_outside_the_heap(node: NodeModel, cause: Cause, kill: Kill) -> bool:
    """Whether the memory was in pages that were copied on write, in files, or in other people's processes."""
    job = max(node.sampled_peak, kill.final_size)
    is_minor = bool(kill.limit and job < thresholds.MINOR_SHARE * kill.limit) or kill.scope == "host"
    is_elsewhere = is_minor and cause.kind == "oom_kill" and any(outside_usage(node, kill))
    return is_elsewhere or copy_on_write(node) is not None
