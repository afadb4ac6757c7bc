"""The tests of a job's state that the verdict and the recorder's live warnings share.

They take a sample or a few numbers at a time, and import little, since the sampler runs them.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from tachograph.analysis import thresholds
from tachograph.analysis.series import Point, clamp, duration, increase, steady_trend
from tachograph.record.tables import Cgroup, Gpu, Host, Neighbours, Process, Sample

PERCENT = 100


def host_is_full(host: Host, has_symptom: bool = False) -> bool:
    """Whether the machine is out of memory. With a symptom, such as a kill, it need not be quite as full."""
    if host.memory_available is None or host.memory_total is None:
        return False
    share = thresholds.HOST_TIGHT_SHARE if has_symptom else thresholds.HOST_FULL_SHARE
    return host.memory_available < share * host.memory_total


def host_was_short(before: Host, now: Host, seconds: float) -> bool:
    """Whether the host was full at two readings, since one says nothing of the time before it.

    Pressure alone is not enough: a container at its own limit raises the host's figure too.
    """
    stalled_usec = increase(before.pressure_memory_usec, now.pressure_memory_usec)
    has_stalled = stalled_usec is not None and stalled_usec > thresholds.HOST_STALLED_SHARE * 1e6 * seconds
    return host_is_full(before, has_stalled) and host_is_full(now, has_stalled)


def cgroup_is_full(cgroup: Cgroup) -> bool:
    """Whether it is at its limit, with no cache left to drop."""
    if not cgroup.memory_max or not cgroup.memory_current or cgroup.memory_file is None:
        return False
    cache = cgroup.memory_file - (cgroup.memory_shmem or 0)
    return cgroup.memory_current - cache >= thresholds.USABLE_SHARE * cgroup.memory_max


def cgroup_is_nearly_full(cgroup: Cgroup) -> bool:
    if not cgroup.memory_max or cgroup.memory_held is None:
        return False
    return cgroup.memory_held >= thresholds.NEAR_LIMIT_SHARE * cgroup.memory_max


def seconds_until_full(points: Sequence[Point], limit: float) -> float | None:
    """When steady growth will reach the limit, if it has lasted long enough to be believed."""
    if not points or points[-1][1] < thresholds.FORECAST_LIMIT_SHARE * limit:
        return None
    min_seconds = clamp(thresholds.FORECAST_RUN_SHARE * duration(points), thresholds.FORECAST_SECONDS)
    trend = steady_trend(points, min_seconds, thresholds.FORECAST_GAIN_SHARE * limit, may_pause=True)
    if trend is None:
        return None
    remaining = max(0, limit - points[-1][1]) / trend.rate
    return remaining if remaining <= thresholds.FORECAST_HORIZON_RATIO * trend.seconds else None


def mapped_bytes(sample: Sample) -> int:
    """The most that any one process has of files in memory: its libraries, and perhaps a dataset."""
    return max((row.rss_file for row in sample.rows(Process).values() if row.rss_file), default=0)


def tmpfs_files(sample: Sample) -> int | None:
    """The size of the cgroup's tmpfs files. They belong to no process, so the job must be alone in it."""
    cgroup = sample.row(Cgroup)
    return cgroup.memory_shmem if sample.row(Neighbours).present == 0 and not cgroup.memory_level else None


def startup_end(loaded: Sequence[Point], slack_share: float = 0) -> float:
    """When a measure of loaded libraries had all but reached its most.

    While that most may be yet to come, no share of it can be allowed as slack.
    """
    most = max((size for _, size in loaded), default=0)
    slack = max(thresholds.STARTUP_SLACK_BYTES, slack_share * most)
    return next((time for time, size in loaded if most - size <= slack), 0) if most else 0


class ClockReason(IntEnum):
    """Why a GPU's clock was held back, as masks of NVML's bits. The most telling comes first."""

    THERMAL = 0x60
    POWER_BRAKE = 0x80
    HARDWARE = 0x8
    POWER_CAP = 0x4


def slowdown_reason(gpu: Gpu) -> ClockReason | None:
    if not gpu.clock_reasons or gpu.utilization == 0:
        return None
    reasons, clock, top = gpu.clock_reasons, gpu.sm_clock_mhz, gpu.sm_clock_max_mhz
    is_small = gpu.power_limit_mw is not None and gpu.power_limit_mw <= thresholds.GPU_SLOT_POWER_MW
    base = thresholds.GPU_SLOT_POWERED_CLOCK_SHARE if is_small else thresholds.GPU_POWER_CAPPED_CLOCK_SHARE
    if not clock or not top or clock >= base * top:
        reasons &= ~ClockReason.POWER_CAP
    return next((reason for reason in ClockReason if reasons & reason), None)


def gpu_is_busy(sample: Sample) -> bool:
    return any(gpu.utilization and gpu.job_processes != 0 for gpu in sample.rows(Gpu).values())


class Activity(NamedTuple):
    """What a job did between two readings."""

    is_idle: bool  # nothing at all
    is_silent: bool  # nothing but compute, as a rank does that spins in a deadlocked collective


class ActivityMeter:
    """Tells from one reading after another whether a job is getting anywhere."""

    def __init__(self) -> None:
        self._last: tuple[float, int, object] | None = None
        self._cpu_backlog_ms = 0.0  # what polling does not explain
        self._memory = 0

    def read(
        self,
        time: float,
        cpu_ms: int,
        counts: object,
        memory: int = 0,
        gpu_is_busy: bool = False,
        is_suspended: bool = False,
    ) -> Activity:
        """`counts` is any value that changes when the job does I/O, or takes or gives up a resource."""
        then, old_cpu_ms, old_counts = self._last or (time, cpu_ms, None)
        self._last = time, cpu_ms, counts
        polling_ms = thresholds.IDLE_CPU_MS_PER_SECOND * (time - then)
        backlog = max(0.0, self._cpu_backlog_ms + cpu_ms - old_cpu_ms - polling_ms)
        self._cpu_backlog_ms = min(backlog, thresholds.IDLE_CPU_BURST_MS)
        has_resized = abs(memory - self._memory) > thresholds.IDLE_MEMORY_BYTES
        if has_resized:
            self._memory = memory
        # Whoever suspended a job knows why it does nothing.
        is_silent = counts == old_counts and not has_resized and not is_suspended
        return Activity(is_silent and backlog <= thresholds.IDLE_CPU_BURST_MS and not gpu_is_busy, is_silent)
