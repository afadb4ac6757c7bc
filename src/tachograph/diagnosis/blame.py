"""The lines that held the memory, and those that are to blame for a kill or for growth."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tachograph.analysis.trend import Growth
from tachograph.common.units import MIB, format_size
from tachograph.diagnosis import heap
from tachograph.diagnosis.evidence import Evidence
from tachograph.diagnosis.findings.cow_growth import copying
from tachograph.diagnosis.findings.memory_growth import ended_by_a_spike, job_growth
from tachograph.diagnosis.heap import Held
from tachograph.diagnosis.kills import Kill, fatal_kill, oom_kills
from tachograph.diagnosis.lines import describe, describe_library, describe_reused, lines_of, place_of
from tachograph.diagnosis.spike import spike
from tachograph.diagnosis.verdict import Cause, Facts, Finding, Line
from tachograph.record.frames import Frame, is_importing

_MOST_LINES = 10
_SMALLEST_CULPRIT = 4 * MIB


@dataclass(frozen=True)
class Blame:
    holders: list[Line] = field(default_factory=list)
    culprits: list[Line] = field(default_factory=list)
    unexplained: int | None = None  # of the peak
    facts: Facts = field(default_factory=dict)


class _Case(NamedTuple):
    held: Held  # at the kill, or at the end of the growth
    suspects: list[Line]
    manner: str = ""
    unsure: Sequence[Line] = ()


def blame(evidence: Evidence, cause: Cause, findings: list[Finding]) -> Blame:
    peak = heap.held_at_peak(evidence)
    if not peak.holdings:
        return Blame()
    holders = lines_of(peak.holdings, evidence.node)[:_MOST_LINES]
    case = _case(evidence, cause, {finding.kind for finding in findings})
    if case is None:
        return Blame(holders, [], peak.unexplained)
    named = [line for line in case.suspects if line.file]
    unsure = [line for line in named if line in case.unsure or not _proves_itself(_certain(line), line)]
    culprits = [line for line in named if line not in unsure][:_MOST_LINES]
    facts = describe(culprits[0], case.manner) if culprits else {}
    if culprits[1:]:
        facts["also"] = "\n".join(f"{format_size(line.bytes)} at {place_of(line)}" for line in culprits[1:4])
    for line in [line for line in case.suspects if not line.file][:1]:
        facts |= describe_library(line, case.manner)
    for line in unsure[:1]:
        facts |= describe_reused(line, case.manner)
    facts["heap"] = _account(case.held) + ("" if culprits else " No line is blamed.")
    return Blame(holders, culprits, peak.unexplained, facts)


def _case(evidence: Evidence, cause: Cause, kinds: set[str]) -> _Case | None:
    kills = [kill for kill in oom_kills(evidence) if kill.is_job and not kill.with_group]
    kill = fatal_kill(evidence) or (kills[-1] if kills else None)
    growth = job_growth(evidence) if "memory_growth" in kinds else None
    if growth and not ended_by_a_spike(evidence):
        return _growers(evidence, growth)
    if kill is None:
        is_about_memory = kinds & {"memory_growth", "cow_growth", "allocator_retention"}
        return _Case(heap.held_at_peak(evidence), []) if is_about_memory else None
    held = heap.held_at_kill(evidence, kill)
    if held.memory < kill.final_size / 2:  # sampling had ended, and this is from long before
        return None
    if ("memory_growth" in kinds and not growth) or _lies_outside_the_heap(evidence, cause, kill):
        return _Case(held, [])
    if sudden := spike(evidence, kill):
        rise = heap.grown(heap.held_at(evidence, sudden.start), held)
        return _Case(
            held, _weighty(lines_of(rise.holdings, evidence.node), rise.memory, 1 / 4), " of the rise"
        )
    if refused := heap.being_filled(held):
        return _Case(held, lines_of([refused], evidence.node))
    largest = _weighty(lines_of(held.holdings, evidence.node), held.memory, 1 / 2)
    # Every job pays for its imports, so they are to blame only where nothing is larger.
    return _Case(held, largest[:1] + [line for line in largest[1:] if not _is_an_import(line)])


def _is_an_import(line: Line) -> bool:
    return is_importing(tuple(Frame(**frame) for frame in line.stack))


def _growers(evidence: Evidence, growth: Growth) -> _Case:
    """Lines whose floor was still rising in the second half. A dataset that was loaded early is not one."""
    kill = fatal_kill(evidence)
    end = heap.held_at_kill(evidence, kill) if kill else heap.held_at(evidence, growth.end)
    moments = [heap.held_at(evidence, growth.end - growth.seconds * step / 16) for step in range(8, 0, -1)]
    distinct = list({held.time: held for held in moments if held.time < end.time}.values()) or moments[:1]
    history = [{place_of(line): line for line in lines_of(held.holdings, evidence.node)} for held in distinct]
    sizes = [{place: line.bytes for place, line in lines.items()} for lines in history]
    half = max(1, len(sizes) // 2)
    at_end = {place_of(line): line for line in lines_of(end.holdings, evidence.node)}
    rises = []
    for place, line in at_end.items():
        early, late = (
            min((size.get(place, 0) for size in part), default=None) for part in (sizes[:half], sizes[half:])
        )
        if late is None or (early or 0) + (line.bytes - (early or 0)) / 10 < late < line.bytes:
            rises.append(replace(line, bytes=line.bytes - (early or 0)))
    rises.sort(key=lambda line: -line.bytes)
    # A line that makes the teeth of a sawtooth can seem to rise, by the luck of when it was seen.
    steady = [
        line for line in rises if not _has_fallen([size.get(place_of(line), 0) for size in sizes], line.bytes)
    ]
    # Each block that leaks can pin freed ones around it, so the lines need not explain all of the growth.
    weighty = _weighty(steady, growth.amount / 2, 1 / 4) or _weighty(rises, growth.amount / 2, 1 / 4)
    weighty = weighty or _weighty(_arenas_that_rose(at_end, sizes), growth.amount / 2, 1 / 2)
    suspects = [at_end[place_of(line)] for line in weighty]
    unsure = [line for line in suspects if not _rose_for_certain(line, history)]
    return _Case(end, suspects, ", and growing,", unsure)


def _arenas_that_rose(at_end: dict[str, Line], sizes: list[dict[str, int]]) -> list[Line]:
    """The resident part of a large arena is known in coarse steps, so its rise can seem to pause."""
    rises = []
    for place, line in at_end.items():
        seen = [*(size.get(place, 0) for size in sizes), line.bytes]
        if not line.file and seen == sorted(seen) and len(set(seen)) > 2:
            rises.append(replace(line, bytes=line.bytes - seen[0]))
    return sorted(rises, key=lambda line: -line.bytes)


def _rose_for_certain(line: Line, history: list[dict[str, Line]]) -> bool:
    earlier = [_certain(lines[place_of(line)]) if place_of(line) in lines else 0 for lines in history]
    floor = min([*earlier[(len(earlier) + 1) // 2 :], _certain(line)])
    return line.small_objects < line.bytes / 2 or _proves_itself(
        min(floor, _certain(line) - earlier[0]), line
    )


def _certain(line: Line) -> int:
    return line.bytes - line.small_objects


def _proves_itself(certain: int, line: Line) -> bool:
    """Python passes floats, tuples, lists and dicts from one line to another through its free lists.

    The line that really keeps them also has something else to show, if only the container that they are in.
    """
    return certain >= line.bytes / 200


def _has_fallen(sizes: list[int], rise: int) -> bool:
    return any(before - after > rise / 10 for before, after in zip(sizes, sizes[1:]))


def _weighty(lines: list[Line], whole: float, least_share: float) -> list[Line]:
    """The lines that matter, and none if all of them together explain too little."""
    if sum(max(0, line.bytes) for line in lines) < whole * least_share:
        return []
    return [line for line in lines if line.bytes >= max(_SMALLEST_CULPRIT, whole / 10)] or lines[:1]


def _lies_outside_the_heap(evidence: Evidence, cause: Cause, kill: Kill) -> bool:
    """In pages that were copied on write, in files, or in other people's processes."""
    job = max(evidence.peaks.job_memory or 0, kill.final_size)
    is_minor = bool(kill.limit and job < kill.limit / 2) or kill.scope == "host"
    return (is_minor and bool(cause.evidence.keys() & {"files", "others"})) or copying(evidence) is not None


def _account(held: Held) -> str:
    live = min(held.memory, sum(holding.size for holding in held.holdings) + held.unlisted)
    kept = f", {format_size(held.retained)} was freed but kept by the allocator," if held.retained else ""
    return (
        f"Of the job's {format_size(held.memory)}, {format_size(live)} was in live allocations{kept} "
        f"and {format_size(held.unexplained)} is unexplained."
    )
