"""GPU memory that keeps growing. Weights are never counted, since loading a model is no leak."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from tachograph.analysis import thresholds
from tachograph.analysis.episodes import Episode
from tachograph.analysis.episodes.growth import trim_teardown
from tachograph.analysis.node import NodeModel, cached
from tachograph.analysis.profile import gpu
from tachograph.analysis.profile.model import LineTotal, lines_of
from tachograph.analysis.series import Trend, clamp, duration, floor_rise, steady_trend
from tachograph.analysis.tensors import holding_of
from tachograph.record.frames import Stack
from tachograph.record.gpu_heap import PoolState
from tachograph.record.heap import StackTotal
from tachograph.record.tables import GpuAllocator


@dataclass(frozen=True)
class GpuGrowth(Episode):
    """Tensors that piled up on one GPU, up to the end or the failure."""

    gpu: int
    amount: int
    lines: list[LineTotal] = field(repr=False)  # with what each holds at the end
    passes: int | None = None  # over which it grew, where it was too quick to be timed


@cached
def gpu_growth(node: NodeModel) -> GpuGrowth | None:
    """The largest on any GPU, where no failed allocation tells when to look."""
    keys = {pool.row.gpu for pool in node.recording.gpu_heap.last}
    found = filter(None, (over_time(node, key, node.end, has_run_out=False) for key in sorted(keys)))
    return max(found, key=lambda growth: growth.amount, default=None)


def before_failure(node: NodeModel, pool: PoolState) -> GpuGrowth | None:
    return over_time(node, pool.row.gpu, pool.row.failed_at_ms / 1000, has_run_out=True) or _over_passes(pool)


def over_time(node: NodeModel, key: int, end: float, has_run_out: bool) -> GpuGrowth | None:
    """A steady rise in the least that was allocated between samples, if lines' floors rose with it."""
    rows = ((it.time, it.rows(GpuAllocator).get(key)) for it in node.samples if it.time <= end)
    points = [(time, float(row.low)) for time, row in rows if row and row.low]
    if not points:
        return None
    points = points if node.is_running else trim_teardown(points)
    if has_run_out:
        seconds = min(thresholds.GROWTH_AT_LIMIT_SECONDS)
    else:
        seconds = clamp(thresholds.GROWTH_RUN_SHARE * duration(points), thresholds.GROWTH_SECONDS)
    least = max(thresholds.GPU_GROWTH_BYTES, thresholds.GPU_GROWTH_LEVEL_SHARE * points[-1][1])
    trend = steady_trend(points, seconds, least, may_pause=has_run_out)
    lines = _risers(node, key, trend) if trend else []
    return GpuGrowth(trend.start, trend.end, key, round(trend.amount), lines) if trend and lines else None


def _risers(node: NodeModel, key: int, trend: Trend) -> list[LineTotal]:
    looks = thresholds.GPU_GROWTH_LOOKS
    times = (trend.start + trend.seconds * look / looks for look in range(looks + 1))
    profiles = [
        profile
        for pools in node.recording.gpu_heap.at_each(times)
        for profile in gpu.of_snapshot(node, pools)
        if profile.device == key
    ]
    if len(profiles) < thresholds.GPU_GROWTH_MIN_SNAPSHOTS:
        return []
    sizes: dict[tuple[int, Stack], list[int]] = defaultdict(lambda: [0] * len(profiles))
    for index, profile in enumerate(profiles):
        for entry in profile.entries:
            sizes[entry.pid, entry.stack][index] = entry.amount
    rises = {
        site: floor_rise(list(enumerate(held)), 0)
        for site, held in sizes.items()
        if holding_of(site[1]) != "weights"
    }
    if sum(rise for rise in rises.values() if rise > 0) < thresholds.GPU_RISERS_SHARE * trend.amount:
        return []
    return _main_lines(gpu.entries_of((*site, sizes[site][-1]) for site, rise in rises.items() if rise > 0))


def _over_passes(pool: PoolState) -> GpuGrowth | None:
    """Lines that held more at each pass through them than at the one before."""
    row = pool.row
    risers = [
        site
        for site in pool.sites
        if site.row.rises >= thresholds.GPU_GROWTH_PASSES and holding_of(site.stack) != "weights"
    ]
    # What has been freed since the peak made way for as much of the gain.
    amount = sum(site.row.gain for site in risers) - max(0, row.peak - row.allocated_at_failure - row.asked)
    if amount < max(
        thresholds.GPU_GROWTH_BYTES, thresholds.GPU_GROWTH_LEVEL_SHARE * row.allocated_at_failure
    ):
        return None
    lines = _main_lines(gpu.entries_of((row.pid, site.stack, site.row.at_failure) for site in risers))
    passes, time = max(risers, key=lambda site: site.row.gain).row.rises, row.failed_at_ms / 1000
    return GpuGrowth(time, time, row.gpu, amount, lines, passes) if lines else None


def _main_lines(entries: list[StackTotal]) -> list[LineTotal]:
    lines = lines_of(entries)
    return [line for line in lines if line.amount >= thresholds.GPU_CULPRIT_SHARE * lines[0].amount]
