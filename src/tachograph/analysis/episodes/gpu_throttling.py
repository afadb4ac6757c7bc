"""A GPU slowing its clock while the job was using it."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

from tachograph.analysis import gpus, thresholds
from tachograph.analysis.episodes import Episode
from tachograph.analysis.node import NodeModel
from tachograph.analysis.series import duration, time_weighted_mean
from tachograph.record.tables import Gpu


class ClockReason(IntEnum):
    """Why a clock was held back, as masks of NVML's bits. The most telling comes first."""

    THERMAL = 0x60
    POWER_BRAKE = 0x80
    HARDWARE = 0x8
    POWER_CAP = 0x4


@dataclass(frozen=True)
class GpuThrottling(Episode):
    """The job's time on the GPU that was slowed most."""

    gpu: int  # its key
    share: float  # of that time
    typical: Gpu  # the slowed reading with the median clock
    reason: ClockReason  # of that reading


def gpu_throttling(node: NodeModel) -> GpuThrottling | None:
    found = []
    for key, readings in gpus.readings_while_used(node).items():
        share = time_weighted_mean([(time, _reason(gpu) is not None) for time, gpu in readings])
        if (
            share >= thresholds.GPU_THROTTLED_SHARE
            and share * duration(readings) >= thresholds.GPU_THROTTLED_SECONDS
        ):
            slowed = [(gpu, reason) for _, gpu in readings if (reason := _reason(gpu))]
            slowed.sort(key=lambda pair: pair[0].sm_clock_mhz or 0)
            found.append(
                GpuThrottling(readings[0][0], readings[-1][0], key, share, *slowed[len(slowed) // 2])
            )
    return max(found, key=lambda episode: episode.share, default=None)


def _reason(gpu: Gpu) -> ClockReason | None:
    if not gpu.clock_reasons or gpu.utilization == 0:
        return None
    reasons, clock, top = gpu.clock_reasons, gpu.sm_clock_mhz, gpu.sm_clock_max_mhz
    if not clock or not top or clock >= thresholds.GPU_POWER_CAPPED_CLOCK_SHARE * top:
        reasons &= ~ClockReason.POWER_CAP
    return next((reason for reason in ClockReason if reasons & reason), None)
