"""A CPU quota holding the job back."""

from __future__ import annotations

from dataclasses import dataclass

from tachograph.analysis import thresholds
from tachograph.analysis.episodes import Recurring, shares
from tachograph.analysis.episodes.shares import Reading, Stretch
from tachograph.analysis.node import NodeModel, cached
from tachograph.analysis.summary.intervals import Interval, throttling
from tachograph.analysis.summary.reader import intervals
from tachograph.record.tables import Cgroup, Summary


@dataclass(frozen=True)
class CpuThrottling(Recurring):
    """Time in which the job often used up its quota. The figures are of all such episodes."""

    quota: float  # in cores
    share: float  # of the time, in periods that used the quota up
    waited_seconds: float  # added up over the cores
    cores_wanted: float
    cores_used: float | None  # by the job's own processes


@cached
def cpu_throttling(node: NodeModel) -> CpuThrottling | None:
    # The kernel counts while the sampler waits, so all of each interval is known.
    readings = (
        Reading(it, it.job.throttled_ms if _lost_time(it.job) else 0, it.job.duration_ms)
        for it in _from_start_to_exit(node)
        if it.job.quota_millicores
    )
    found = shares.episodes_with_share(readings, thresholds.THROTTLED_SHARE, thresholds.THROTTLED_SECONDS)
    found = [stretch for stretch in found if _held_the_job_back(stretch)]
    if not found:
        return None
    quota = _quota(shares.longest(found)[-1].interval.job)
    waited = sum(it.total("throttle_wait_ms") for it in found) / 1000
    wanted = quota + waited / sum(it.bad_seconds for it in found)
    used = _cores_used(Stretch(reading for stretch in found for reading in stretch))
    return CpuThrottling(
        *shares.extent(it.episode for it in found), quota, shares.share_of(found), waited, wanted, used
    )


def _from_start_to_exit(node: NodeModel) -> list[Interval]:
    """The intervals, and the time before and after them, which the supervisor's two readings cover."""
    sampled = intervals(node)
    readings = [(time, it) for time, it in node.cgroup_readings if it.cpu_nr_throttled is not None]
    if not readings or not sampled:
        return _unsampled(readings)
    before = [reading for reading in readings if reading[0] <= sampled[0].start]
    after = [reading for reading in readings if reading[0] >= sampled[-1].end]
    return [*_unsampled(before), *sampled, *_unsampled(after)]


def _unsampled(readings: list[tuple[float, Cgroup]]) -> list[Interval]:
    return [
        Interval(
            round(1000 * end), Summary(round(1000 * end) - round(1000 * start), **throttling(old, new)), {}
        )
        for (start, old), (end, new) in zip(readings, readings[1:])
    ]


def _quota(job: Summary) -> float:
    return (job.quota_millicores or 0) / 1000


def _lost_time(job: Summary) -> bool:
    return job.throttle_wait_ms >= thresholds.THROTTLED_WAIT_SHARE * min(_quota(job), 1) * job.throttled_ms


def _held_the_job_back(stretch: Stretch) -> bool:
    one_core_seconds = stretch.known_seconds * min(_quota(stretch[-1].interval.job), 1)
    least = max(thresholds.THROTTLED_WAIT_SECONDS, thresholds.THROTTLED_WAIT_SHARE * one_core_seconds)
    used = _cores_used(stretch)
    is_idle = used is not None and used < thresholds.THROTTLED_IDLE_CORES
    return stretch.total("throttle_wait_ms") / 1000 >= least and not is_idle


def _cores_used(stretch: Stretch) -> float | None:
    """The job's mean use. Unlike the cgroup's counters, its own are read only while sampling lasts."""
    sampled = Stretch(reading for reading in stretch if reading.interval.job.samples)
    if sampled.known_seconds < thresholds.WATCHED_SHARE * stretch.known_seconds:
        return None
    return sampled.total("cpu_ms") / 1000 / sampled.known_seconds
