"""A GPU sitting idle while the job was on it."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import dropwhile

from tachograph.analysis import gpus, thresholds
from tachograph.analysis.episodes import Episode
from tachograph.analysis.node import NodeModel
from tachograph.analysis.series import duration, time_weighted_mean
from tachograph.record.tables import Process


@dataclass(frozen=True)
class GpuStarvation(Episode):
    """The job's time on its busiest GPU, from the first kernel on, if even that one was mostly idle."""

    gpu: int  # its key
    utilization: float  # the mean, in percent
    gpu_count: int  # of those that the job used
    # What the job did meanwhile:
    cores_used: float
    disk_wait_share: float


def gpu_starvation(node: NodeModel) -> GpuStarvation | None:
    means = []
    for key, readings in gpus.readings_while_used(node).items():
        known = [(time, gpu.utilization) for time, gpu in readings if gpu.utilization is not None]
        working = list(dropwhile(lambda point: point[1] == 0, known))  # before its first kernel it is loading
        if duration(working) >= thresholds.GPU_STARVED_SECONDS:
            means.append((time_weighted_mean(working), key, working[0][0], working[-1][0]))
    if not means or max(means)[0] >= thresholds.GPU_STARVED_PERCENT:
        return None
    mean, key, start, end = max(means)
    on_disk = [
        (sample.time, any(process.waits_for_storage for process in sample.rows(Process).values()))
        for sample in node.between(start, end)
    ]
    cores = node.cpu_seconds(start, end) / (end - start)
    return GpuStarvation(start, end, key, mean, len(means), cores, time_weighted_mean(on_disk))
