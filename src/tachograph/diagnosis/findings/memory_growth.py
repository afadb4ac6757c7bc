"""Memory that keeps growing. Page cache is never counted."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tachograph.analysis.trend import (
    Growth,
    Point,
    evenly_spaced,
    rough_rise,
    seconds_until_full,
    steady_growth,
)
from tachograph.common.units import HOUR, MIB, MINUTE, format_duration, format_rate, format_size
from tachograph.diagnosis import heap
from tachograph.diagnosis.evidence import Evidence, remembered
from tachograph.diagnosis.findings.cow_growth import copying
from tachograph.diagnosis.kills import child_kills, fatal_kill
from tachograph.diagnosis.lines import lines_of, place_of
from tachograph.diagnosis.pinned import pinned_at_limit
from tachograph.diagnosis.spike import spike
from tachograph.diagnosis.verdict import Cause, Facts, Finding
from tachograph.record.tables import Cgroup, JobTotals, Neighbours, Process, Sample

_LOADING_SECONDS = 60
_LOOKS, _FEWEST_SNAPSHOTS = 28, 7  # of the heap


class _Series(NamedTuple):
    points: list[Point]
    # What would count as growth:
    min_seconds: float
    min_amount: float
    may_pause: bool


def find(evidence: Evidence, cause: Cause) -> Finding | None:
    growth, where = job_growth(evidence), "Memory"
    copied = copying(evidence)
    if growth and copied and copied.size > growth.amount / 2:
        return None
    if growth is None:
        files = _series(evidence, _tmpfs_files)
        growth, where = steady_growth(*files) if files else None, "Files in /dev/shm or another tmpfs"
    if growth is None or _is_the_spike_itself(evidence, growth):
        return None
    since = "the start" if growth.start < growth.seconds / 20 else f"{format_duration(growth.start)} in"
    rate = format_rate(growth.rate, growth.seconds)
    facts = {"growth": f"{rate}, steadily, since {since}"}
    facts |= _grower(evidence, growth)
    remaining = _seconds_left(evidence) if evidence.is_running else None
    if remaining is not None:
        facts["limit"] = f"At this rate, full in about {format_duration(remaining)}."
    if reserved := _reservation_being_filled(evidence, growth):
        if cause.kind == "ok" or ended_by_a_spike(evidence):
            return None
        advice = (
            f"It is filling {format_size(reserved)} that it had asked for earlier. Make room for all of that."
        )
    else:
        was_cut_short = any(
            abs(kill.time - growth.end) < growth.seconds / 4 for kill in child_kills(evidence)
        )
        is_fatal = (cause.kind == "oom_kill" or was_cut_short) and not ended_by_a_spike(evidence)
        outcome = "a higher limit only delays the kill" if is_fatal else "a longer run will need more"
        advice = f"Unless it is meant to pile up, this is a leak: {outcome}. Look for what each step keeps."
    return Finding(
        "memory_growth",
        f"{where} grew steadily, by {rate}.",
        facts,
        advice,
        evidence.node,
        start=growth.start,
        end=growth.end,
    )


@remembered
def ended_by_a_spike(evidence: Evidence) -> bool:
    """Whether the last rise, or what was asked for in it, outweighs all the growth before it."""
    kill, growth = fatal_kill(evidence), job_growth(evidence)
    if not kill or not growth:
        return False
    sudden, held = spike(evidence, kill), heap.held_at_kill(evidence, kill)
    if sudden is None:
        block = heap.being_filled(held)
        return block is not None and block.bytes > growth.amount
    rise = heap.grown(heap.held_at(evidence, sudden.start), held)
    asked = sum(holding.bytes for holding in rise.holdings if not holding.arena)
    return max(sudden.peak - sudden.level, asked) > growth.amount


def _is_the_spike_itself(evidence: Evidence, growth: Growth) -> bool:
    kill = fatal_kill(evidence)
    sudden = spike(evidence, kill) if kill and ended_by_a_spike(evidence) else None
    return sudden is not None and growth.start > sudden.start - growth.seconds / 4


def _grower(evidence: Evidence, growth: Growth) -> Facts:
    first_sizes: dict[int, int] = {}  # a worker that is forked later begins with its parent's pages
    for sample in evidence.between(growth.start, growth.end):
        rows = sample.rows(Process)
        first_sizes |= {key: rows[key].resident for key in rows if key not in first_sizes}
    rises = {
        key: row.resident - first_sizes[key] for key, row in evidence.at(growth.end).rows(Process).items()
    }
    most = max(rises, key=lambda key: rises[key], default=None)
    if len(rises) > 1 and most in evidence.processes and rises[most] > growth.amount / 2:
        return {"grower": f"{evidence.processes[most].label} grew by {format_size(rises[most])}"}
    return {}


def _reservation_being_filled(evidence: Evidence, growth: Growth) -> int:
    """The size of the blocks that were allocated before the growth, if touching them is what it is."""
    before, after = (heap.held_at(evidence, time) for time in (growth.end - growth.seconds / 2, growth.end))
    filled = {
        holding.site: holding.size
        for holding in heap.grown(before, after).holdings
        if holding.bytes <= 0 and not holding.arena
    }
    if sum(filled.values()) < max(1, 0.7 * (after.memory - before.memory)):
        return 0
    return sum(
        holding.bytes for holding in after.holdings if filled.get(holding.site, 0) > growth.amount / 20
    )


@remembered
def job_growth(evidence: Evidence) -> Growth | None:
    series = _series(evidence, lambda sample: sample.row(JobTotals).memory)
    return (steady_growth(*series) or _growth_of_a_line(evidence, series)) if series else None


def _growth_of_a_line(evidence: Evidence, series: _Series) -> Growth | None:
    """Under a sawtooth the job's floor is too rough to show a slow leak, but its line's is smooth."""
    points, min_seconds, min_amount, _ = series
    start, end = points[0][0], points[-1][0]
    if end - start < min_seconds or rough_rise(points, start + (end - start) / 5) < min_amount / 4:
        return None
    moments = (heap.held_at(evidence, start + (end - start) * step / _LOOKS) for step in range(_LOOKS + 1))
    sizes = {
        held.time: {place_of(line): line.bytes for line in lines_of(held.holdings, evidence.node)}
        for held in moments
        if held.holdings
    }
    if len(sizes) < _FEWEST_SNAPSHOTS:
        return None
    # Long enough to span several snapshots, which come at uneven times.
    min_seconds = max(min_seconds, max(sizes) - sorted(sizes)[-_FEWEST_SNAPSHOTS])
    histories = ([(time, size.get(place, 0)) for time, size in sizes.items()] for place in sizes[max(sizes)])
    growths = (steady_growth(evenly_spaced(each, 10 * _LOOKS), min_seconds, min_amount) for each in histories)
    most = max(filter(None, growths), key=lambda growth: growth.amount, default=None)
    # Not if it only took over what another line gave up.
    return most if most and rough_rise(points, most.start) >= most.amount / 4 else None


def _tmpfs_files(sample: Sample) -> int | None:
    """They belong to no process, so they are the job's only where it has the cgroup to itself."""
    cgroup = sample.row(Cgroup)
    return cgroup.memory_shmem if sample.row(Neighbours).present == 0 and not cgroup.memory_level else None


def _series(evidence: Evidence, measure: Callable[[Sample], int | None]) -> _Series | None:
    kill, pinned = fatal_kill(evidence), pinned_at_limit(evidence)
    end = pinned.start if pinned and evidence.status != 0 else kill.time if kill else evidence.end
    samples = [sample for sample in evidence.samples_alive if sample.time <= end]
    points: list[Point] = [(sample.time, size) for sample in samples if (size := measure(sample)) is not None]
    if not points:
        return None
    if not evidence.is_running:
        points = _without_teardown(points)
    if kill:
        points = _without_last_gasp(points)
    loaded = min(max(_libraries_loaded_at(samples), heap.imports_ended_at(evidence)), points[-1][0])
    span, level = points[-1][0] - loaded, points[-1][1]
    # At the limit, growth is what matters. Elsewhere it may be warm-up, and must last longer.
    if kill or _is_near_limit(samples[-1]):
        min_seconds, min_amount = max(1.5, min(span / 4, 10 * MINUTE)), max(16 * MIB, level / 10)
    else:
        min_seconds, min_amount = max(4, min(span / 2, HOUR)), max(64 * MIB, level / 20)
    return _Series([point for point in points if point[0] >= loaded], min_seconds, min_amount, bool(kill))


def _without_teardown(points: list[Point]) -> list[Point]:
    """Up to the last high point, since a job frees its memory on the way out."""
    end = points[-1][0]
    high = max(size for time, size in points if time >= end - max(2, min(end / 20, MINUTE)))
    return points[: max(index for index, (_, size) in enumerate(points) if size >= 0.99 * high) + 1]


def _without_last_gasp(points: list[Point]) -> list[Point]:
    """Growth slows just before a kill, while the kernel evicts the job's own code."""
    end, level = points[-1]
    first = next(
        index for index, (time, size) in enumerate(points) if time >= end - 3 and size >= 0.97 * level
    )
    return points[: first + 1]


def _libraries_loaded_at(samples: list[Sample]) -> float:
    """Imports grow a process steadily too. They show in the files that it maps."""
    mapped = [
        (sample.time, max((process.rss_file or 0 for process in sample.rows(Process).values()), default=0))
        for sample in samples
        if sample.time <= _LOADING_SECONDS
    ]
    most = max((size for _, size in mapped), default=0)
    return next((time for time, size in mapped if most - size <= max(8 * MIB, most / 5)), 0)


def _is_near_limit(sample: Sample) -> bool:
    cgroup = sample.row(Cgroup)
    return bool(cgroup.memory_max and (cgroup.memory_held or 0) >= 0.85 * cgroup.memory_max)


def _seconds_left(evidence: Evidence) -> float | None:
    held = [(time, cgroup.memory_held) for time, cgroup in evidence.cgroup_readings if cgroup.memory_held]
    limit = evidence.last_sample.row(Cgroup).memory_max
    return seconds_until_full(held, limit) if limit else None
