"""Memory that keeps growing. Page cache is never counted."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tachograph.analysis import thresholds
from tachograph.analysis.conditions import cgroup_is_nearly_full, seconds_until_full
from tachograph.analysis.episodes import Episode
from tachograph.analysis.episodes.at_limit import at_limit
from tachograph.analysis.episodes.spike import spike_before
from tachograph.analysis.episodes.startup import startup
from tachograph.analysis.kills import fatal_kill
from tachograph.analysis.node import NodeModel, cached
from tachograph.analysis.profile import heap
from tachograph.analysis.series import Point, Trend, clamp, evenly_spaced, rough_rise, steady_trend
from tachograph.record.run import ProcessInfo
from tachograph.record.tables import Cgroup, JobTotals, Neighbours, Process, Sample


@dataclass(frozen=True)
class Growth(Episode):
    """Steady growth that lasted up to the end, the limit or the kill."""

    rate: float  # bytes a second
    is_in_files: bool = False  # of a tmpfs, and not in the job's processes

    @property
    def amount(self) -> float:
        return self.rate * self.seconds


class _Candidate(NamedTuple):
    """A series, and what would count as growth in it."""

    points: list[Point]
    min_seconds: float
    min_amount: float
    may_pause: bool


@cached
def job_growth(node: NodeModel) -> Growth | None:
    """Growth in the memory of the job's processes."""
    candidate = _candidate(node, lambda sample: sample.row(JobTotals).memory)
    trend = (steady_trend(*candidate) or _trend_of_a_line(node, candidate)) if candidate else None
    return Growth(*trend) if trend else None


def tmpfs_growth(node: NodeModel) -> Growth | None:
    """Growth in the files of /dev/shm or another tmpfs."""
    candidate = _candidate(node, _tmpfs_files)
    trend = steady_trend(*candidate) if candidate else None
    return Growth(*trend, is_in_files=True) if trend else None


@cached
def ended_by_a_spike(node: NodeModel) -> bool:
    """Whether the last rise before the kill, or what was asked for in it, outweighs all the growth."""
    kill, growth = fatal_kill(node), job_growth(node)
    if not kill or not growth:
        return False
    spike, final = spike_before(node, kill), heap.at_kill(node, kill)
    if spike is None:
        block = heap.being_filled(final)
        return block is not None and block.requested > growth.amount
    rise = final.gained_since(heap.at(node, spike.start))
    requested = sum(entry.requested for entry in rise.entries if not entry.arena)
    return max(spike.rise, requested) > growth.amount


def is_the_spike_itself(node: NodeModel, growth: Growth) -> bool:
    kill = fatal_kill(node)
    spike = spike_before(node, kill) if kill and ended_by_a_spike(node) else None
    return spike is not None and growth.start > spike.start - thresholds.GROWTH_NEAR_SHARE * growth.seconds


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


def reservation_being_filled(node: NodeModel, growth: Growth) -> int:
    """The size of the blocks that were allocated before the growth, if touching them is what it is."""
    before = heap.at(node, growth.end - thresholds.BLAME_GROWTH_SHARE * growth.seconds)
    after = heap.at(node, growth.end)
    filled = {
        entry.site: entry.amount
        for entry in after.gained_since(before).entries
        if entry.requested <= 0 and not entry.arena
    }
    gain = after.account.counted - before.account.counted
    if sum(filled.values()) < max(1, thresholds.RESERVATION_SHARE * gain):
        return 0
    least = thresholds.RESERVATION_BLOCK_SHARE * growth.amount
    return sum(entry.requested for entry in after.entries if filled.get(entry.site, 0) > least)


def seconds_left(node: NodeModel) -> float | None:
    """How long until growth fills the cgroup."""
    held = [(time, cgroup.memory_held) for time, cgroup in node.cgroup_readings if cgroup.memory_held]
    limit = node.last_sample.row(Cgroup).memory_max
    return seconds_until_full(held, limit) if limit else None


def _trend_of_a_line(node: NodeModel, candidate: _Candidate) -> Trend | None:
    """The steadiest line's trend. Under a sawtooth, the job's floor is too rough to show a slow leak."""
    points, min_seconds, min_amount, _ = candidate
    start, seconds = points[0][0], points[-1][0] - points[0][0]
    if seconds < min_seconds:
        return None
    warmed_up = start + thresholds.LINE_GROWTH_WARMUP_SHARE * seconds
    if rough_rise(points, warmed_up) < thresholds.LINE_GROWTH_JOB_SHARE * min_amount:
        return None
    looks = thresholds.LINE_GROWTH_LOOKS
    profiles = (heap.at(node, start + seconds * step / looks) for step in range(looks + 1))
    sizes = {it.time: {line.key: line.amount for line in it.lines} for it in profiles if it.entries}
    if len(sizes) < thresholds.LINE_GROWTH_MIN_SNAPSHOTS:
        return None
    # Long enough to span several snapshots, which come at uneven times.
    min_seconds = max(min_seconds, max(sizes) - sorted(sizes)[-thresholds.LINE_GROWTH_MIN_SNAPSHOTS])
    histories = ([(time, size.get(key, 0)) for time, size in sizes.items()] for key in sizes[max(sizes)])
    smoothed = (evenly_spaced(history, thresholds.LINE_GROWTH_POINTS) for history in histories)
    trends = (steady_trend(history, min_seconds, min_amount) for history in smoothed)
    most = max(filter(None, trends), key=lambda trend: trend.amount, default=None)
    if most and rough_rise(points, most.start) >= thresholds.LINE_GROWTH_JOB_SHARE * most.amount:
        return most
    return None


def _tmpfs_files(sample: Sample) -> int | None:
    """The size of the cgroup's tmpfs files. They belong to no process, so the job must be alone in it."""
    cgroup = sample.row(Cgroup)
    return cgroup.memory_shmem if sample.row(Neighbours).present == 0 and not cgroup.memory_level else None


def _candidate(node: NodeModel, measure: Callable[[Sample], int | None]) -> _Candidate | None:
    kill, full = fatal_kill(node), at_limit(node)
    end = full.start if full and node.status != 0 else kill.time if kill else node.end
    samples = [sample for sample in node.samples_alive if sample.time <= end]
    points: list[Point] = [(sample.time, size) for sample in samples if (size := measure(sample)) is not None]
    if not points:
        return None
    if not node.is_running:
        points = _trim_teardown(points)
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


def _trim_teardown(points: list[Point]) -> list[Point]:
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
