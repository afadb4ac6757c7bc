"""A CPU quota holding the job back."""

from __future__ import annotations

from dataclasses import dataclass

from tachograph.analysis import thresholds
from tachograph.analysis.episodes import Episode
from tachograph.analysis.node import NodeModel, cached
from tachograph.analysis.series import increase


@dataclass(frozen=True)
class CpuThrottling(Episode):
    """The job's time under a quota that it often used up."""

    quota: float  # in cores
    share: float  # of the time, in periods that used the quota up
    waited_seconds: float  # added up over the cores
    cores_wanted: float
    cores_used: float | None  # by the job's own processes


@cached
def cpu_throttling(node: NodeModel) -> CpuThrottling | None:
    readings = [
        (time, it) for time, it in node.cgroup_readings if it.quota_cpus and it.cpu_nr_throttled is not None
    ]
    if not readings:
        return None
    (start, first), (end, last) = readings[0], readings[-1]
    periods = increase(first.cpu_nr_throttled, last.cpu_nr_throttled)
    waited_usec = increase(first.cpu_throttled_usec, last.cpu_throttled_usec)
    if not periods or not waited_usec or not last.cpu_period_usec or not (quota := last.quota_cpus):
        return None
    limited, waited, seconds = periods * last.cpu_period_usec / 1e6, waited_usec / 1e6, end - start
    if limited < max(thresholds.THROTTLED_SECONDS, thresholds.THROTTLED_RUN_SHARE * seconds):
        return None
    if waited < max(
        thresholds.THROTTLED_WAIT_SECONDS, thresholds.THROTTLED_WAIT_SHARE * seconds * min(quota, 1)
    ):
        return None
    used = _cores_used(node)
    if used is not None and used < thresholds.THROTTLED_IDLE_CORES:
        return None
    return CpuThrottling(
        start, end, quota, limited / max(limited, seconds), waited, quota + waited / limited, used
    )


def _cores_used(node: NodeModel) -> float | None:
    """The job's mean use. Unlike the cgroup's counters, its own are read only while sampling lasts."""
    samples = node.samples_alive
    seconds = samples[-1].time - samples[0].time if node.was_sampled_to_the_end else 0
    return node.cpu_seconds(0, node.end) / seconds if seconds else None
