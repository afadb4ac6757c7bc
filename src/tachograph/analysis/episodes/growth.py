"""Memory that keeps growing. Page cache is never counted."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tachograph.analysis import thresholds
from tachograph.analysis.conditions import cgroup_is_nearly_full, seconds_until_full
from tachograph.analysis.episodes import Episode
from tachograph.analysis.episodes.accumulation import Accumulation, accumulation, piles_up, trend_in_the_heap
from tachograph.analysis.episodes.at_limit import at_limit
from tachograph.analysis.episodes.spike import Spike, spike_before
from tachograph.analysis.episodes.startup import startup
from tachograph.analysis.footprint import footprint_in
from tachograph.analysis.kills import Kill, fatal_kill
from tachograph.analysis.node import NodeModel, cached
from tachograph.analysis.profile import heap
from tachograph.analysis.profile.model import Profile
from tachograph.analysis.series import Point, Trend, clamp, duration, floor_rise, steady_trend
from tachograph.analysis.summary.reader import memory_series, tmpfs_series
from tachograph.record.heap import StackTotal
from tachograph.record.run import ProcessInfo
from tachograph.record.tables import Cgroup, Process


@dataclass(frozen=True)
class Growth(Episode):
    """Steady growth that lasted up to the end, the limit or the kill."""

    rate: float  # bytes a second
    is_in_files: bool = False  # of a tmpfs, and not in the job's processes
    in_heap: Accumulation | None = field(default=None, repr=False)
    is_piling_up: bool = False  # the heap shows it to be so, and not only the job's total

    @property
    def amount(self) -> float:
        return self.rate * self.seconds


class _Candidate(NamedTuple):
    """A series, and what would count as growth in it."""

    points: list[Point]
    min_seconds: float
    min_amount: float
    was_killed: bool


@cached
def job_growth(node: NodeModel) -> Growth | None:
    """Growth in the memory of the job's processes.

    Their total or the heap may show a trend. Where the heap shows what the trend is, that decides.
    """
    candidate = _candidate(node, memory_series(node))
    if candidate is None:
        return None
    kill, points = fatal_kill(node), candidate.points
    final = heap.at_kill(node, kill) if kill else heap.at(node, points[-1][0])
    long = min(thresholds.LONG_TREND_RUN_SHARE * duration(points), thresholds.GROWTH_AT_LIMIT_SECONDS[1])
    unconfirmed = None
    for trend in _trends(node, candidate, final):
        found = accumulation(node, trend, final)
        is_piling_up = piles_up(node, trend, found, is_long=not kill or trend.seconds >= long)
        if is_piling_up:
            return Growth(*trend, in_heap=found, is_piling_up=True)
        if is_piling_up is None and trend.seconds >= candidate.min_seconds:
            unconfirmed = unconfirmed or Growth(*trend, in_heap=found)
    return unconfirmed


def tmpfs_growth(node: NodeModel) -> Growth | None:
    """Growth in the files of /dev/shm or another tmpfs."""
    candidate = _candidate(node, _without_our_files(node, tmpfs_series(node)))
    trend = steady_trend(*candidate) if candidate else None
    return Growth(*trend, is_in_files=True) if trend else None


@cached
def ended_by_a_spike(node: NodeModel) -> bool:
    """Whether the last rise before the kill, or what was asked for in it, outweighs all the growth."""
    kill, growth = fatal_kill(node), job_growth(node)
    if not kill or not growth:
        return False
    spike, final = spike_before(node, kill), heap.at_kill(node, kill)
    growers = growth.in_heap.growers if growth.in_heap and growth.is_piling_up else []
    growing = {entry.site for grower in growers for entry in grower.entries[-1]}
    if spike is None:
        block = heap.being_filled(final)
        return block is not None and block.site not in growing and block.requested > growth.amount
    rise = final.gained_since(heap.at(node, spike.start)).entries
    others = [entry for entry in rise if entry.site not in growing]
    if growing and _began_with(growth, spike):
        # The leak is itself the last rise, along with whatever freed memory its blocks pin.
        size = sum(entry.amount for entry in others)
    else:
        size = spike.rise - sum(entry.amount for entry in rise if entry.site in growing)
    return max(size, sum(entry.requested for entry in others if not entry.arena)) > growth.amount


def is_the_spike_itself(node: NodeModel, growth: Growth) -> bool:
    kill = fatal_kill(node)
    spike = spike_before(node, kill) if kill and ended_by_a_spike(node) else None
    return spike is not None and _began_with(growth, spike)


def is_part_of_the_growth(node: NodeModel, spike: Spike) -> bool:
    """Whether the last rise is no spike at all, but the end of allocations that were piling up."""
    growth = job_growth(node)
    if not growth or not growth.is_piling_up or ended_by_a_spike(node):
        return False
    return (
        _began_with(growth, spike)
        or growth.rate * spike.seconds >= thresholds.SPIKE_GROWTH_SHARE * spike.rise
    )


def ended_in(growth: Growth, kill: Kill) -> bool:
    return abs(kill.time - growth.end) < thresholds.GROWTH_NEAR_SHARE * growth.seconds


def main_grower(node: NodeModel, growth: Growth) -> tuple[ProcessInfo, int] | None:
    """The one process among several that made most of the growth, and its gain."""
    first_sizes: dict[int, int] = {}  # a worker that is forked later begins with its parent's pages
    for sample in node.between(growth.start, growth.end):
        rows = sample.rows(Process)
        first_sizes |= {key: rows[key].resident for key in rows if key not in first_sizes}
    rises = {key: row.resident - first_sizes[key] for key, row in node.at(growth.end).rows(Process).items()}
    most = max(rises, key=lambda key: rises[key], default=None)
    if len(rises) > 1 and most in node.processes and rises[most] > thresholds.GROWER_SHARE * growth.amount:
        return node.processes[most], rises[most]
    return None


def reservations_being_filled(node: NodeModel, growth: Growth) -> list[StackTotal]:
    """The blocks that were allocated before the growth, if touching them is what it is."""
    before = heap.at(node, growth.end - thresholds.BLAME_GROWTH_SHARE * growth.seconds)
    after = heap.at(node, growth.end)
    filled = {
        entry.site: entry.amount
        for entry in after.gained_since(before).entries
        if entry.requested <= 0 and not entry.arena
    }
    gain = after.account.counted - before.account.counted
    if sum(filled.values()) < max(1, thresholds.RESERVATION_SHARE * gain):
        return []
    least = thresholds.RESERVATION_BLOCK_SHARE * growth.amount
    return [entry for entry in after.entries if filled.get(entry.site, 0) > least]


def seconds_left(node: NodeModel) -> float | None:
    """How long until growth fills the cgroup."""
    held = [(time, cgroup.memory_held) for time, cgroup in node.cgroup_readings if cgroup.memory_held]
    limit = node.last_sample.row(Cgroup).memory_max
    return seconds_until_full(held, limit) if limit else None


def _began_with(growth: Growth, spike: Spike) -> bool:
    return growth.start > spike.start - thresholds.GROWTH_NEAR_SHARE * growth.seconds


def _trends(node: NodeModel, candidate: _Candidate, final: Profile) -> Iterator[Trend]:
    """Those of the job's total and of the heap. Before a kill, the heap may confirm one however late."""
    points, min_seconds, min_amount, was_killed = candidate
    shortest = min(thresholds.GROWTH_AT_LIMIT_SECONDS) if was_killed else min_seconds
    in_total = steady_trend(points, shortest, min_amount, may_pause=was_killed)
    if in_total and in_total.seconds >= min_seconds:
        yield in_total
    if in_heap := _heap_trend(node, candidate, final):
        yield in_heap
    # A short one comes last, since it may be only the end of what the heap shows whole.
    if in_total and in_total.seconds < min_seconds:
        yield in_total


def _heap_trend(node: NodeModel, candidate: _Candidate, final: Profile) -> Trend | None:
    points, min_seconds, min_amount, was_killed = candidate
    if not final.entries or duration(points) <= 0:
        return None
    warmed_up = points[0][0] + thresholds.HEAP_TREND_WARMUP_SHARE * duration(points)
    if not was_killed and floor_rise(points, warmed_up) < thresholds.HEAP_TREND_JOB_SHARE * min_amount:
        return None  # which spares a healthy run the reading of its heap
    trend = trend_in_the_heap(node, points, final)
    if not trend or trend.amount < min_amount or (trend.seconds < min_seconds and not was_killed):
        return None
    since = max(trend.start, warmed_up)
    least = thresholds.HEAP_TREND_JOB_SHARE * trend.rate * (trend.end - since)
    return trend if floor_rise(points, since) >= least else None


def _without_our_files(node: NodeModel, series: list[Point]) -> list[Point]:
    return [
        (time, max(0, size - (footprint_in(node, node.at(time)).heap_files or 0))) for time, size in series
    ]


def _candidate(node: NodeModel, series: list[Point]) -> _Candidate | None:
    kill, full = fatal_kill(node), at_limit(node)
    end = full.start if full and node.status != 0 else kill.time if kill else node.end
    samples = [sample for sample in node.samples_alive if sample.time <= end]
    points = [point for point in series if point[0] <= end]
    if not points or not samples:
        return None
    if not node.is_running:
        points = trim_teardown(points)
    if kill:
        points = _trim_reclaim_phase(points)
    last, level = points[-1]
    loaded = min(startup(node, end).end, last)
    if kill or cgroup_is_nearly_full(samples[-1].row(Cgroup)):
        seconds = clamp(
            thresholds.GROWTH_AT_LIMIT_RUN_SHARE * (last - loaded), thresholds.GROWTH_AT_LIMIT_SECONDS
        )
        amount = max(thresholds.GROWTH_AT_LIMIT_BYTES, thresholds.GROWTH_AT_LIMIT_LEVEL_SHARE * level)
    else:
        seconds = clamp(thresholds.GROWTH_RUN_SHARE * (last - loaded), thresholds.GROWTH_SECONDS)
        amount = max(thresholds.GROWTH_BYTES, thresholds.GROWTH_LEVEL_SHARE * level)
    return _Candidate([point for point in points if point[0] >= loaded], seconds, amount, bool(kill))


def trim_teardown(points: list[Point]) -> list[Point]:
    """The series up to its last high point, since a job frees its memory on the way out."""
    end = points[-1][0]
    since = end - clamp(thresholds.EXIT_FREEING_RUN_SHARE * end, thresholds.EXIT_FREEING_SECONDS)
    high = thresholds.SAME_LEVEL_SHARE * max(size for time, size in points if time >= since)
    return points[: max(index for index, (_, size) in enumerate(points) if size >= high) + 1]


def _trim_reclaim_phase(points: list[Point]) -> list[Point]:
    """The series without its slow approach to the kill, while the kernel evicts the job's own code."""
    end, level = points[-1]
    since, high = end - thresholds.RECLAIM_SECONDS, thresholds.RECLAIM_LEVEL_SHARE * level
    first = next(index for index, (time, size) in enumerate(points) if time >= since and size >= high)
    return points[: first + 1]
