"""A GPU slowing its clock while the job was using it."""

from __future__ import annotations

from dataclasses import dataclass

from tachograph.analysis import thresholds
from tachograph.analysis.conditions import ClockReason, slowdown_reason
from tachograph.analysis.episodes import Recurring, shares
from tachograph.analysis.episodes.shares import Reading, Stretch
from tachograph.analysis.node import NodeModel
from tachograph.analysis.summary import reader
from tachograph.record.tables import Gpu


@dataclass(frozen=True)
class GpuThrottling(Recurring):
    """Time in which a GPU, whichever it was, was often slowed."""

    gpus: list[int]  # their keys, with the one that was slowed for longest first
    share: float  # of the time, in each GPU's own episodes
    # Of that first GPU, in its longest episode. None in a copy of the record that lacks those samples.
    typical: Gpu | None  # the slowed reading with the median clock
    reason: ClockReason | None  # of that reading


def gpu_throttling(node: NodeModel) -> GpuThrottling | None:
    ever_slowed = {key for it in reader.intervals(node) for key, gpu in it.gpus.items() if gpu.slowed_ms}
    found = {key: stretches for key in sorted(ever_slowed) if (stretches := _slowed(node, key))}
    if not found:
        return None
    keys = sorted(found, key=lambda key: -sum(it.bad_seconds for it in found[key]))
    worst = max(shares.longest(found[keys[0]]), key=lambda reading: reading.bad_ms)
    rows = (sample.row(Gpu, keys[0]) for sample in reader.samples_near(node, worst.interval))
    slowed = sorted(filter(slowdown_reason, rows), key=lambda gpu: gpu.sm_clock_mhz or 0)
    typical = slowed[len(slowed) // 2] if slowed else None
    every = [stretch for stretches in found.values() for stretch in stretches]
    return GpuThrottling(
        *shares.extent(it.episode for it in every),
        keys,
        shares.share_of(every),
        typical,
        slowdown_reason(typical) if typical else None,
    )


def _slowed(node: NodeModel, key: int) -> list[Stretch]:
    readings = (
        Reading(it, gpu.slowed_ms, gpu.used_ms) for it in reader.intervals(node) if (gpu := it.gpus.get(key))
    )
    return shares.episodes_with_share(
        readings, thresholds.GPU_THROTTLED_SHARE, thresholds.GPU_THROTTLED_SECONDS
    )
