"""A CPU quota held the job back."""

from __future__ import annotations

from typing import NamedTuple

from tachograph.common.units import format_duration
from tachograph.diagnosis.evidence import Evidence, remembered
from tachograph.diagnosis.verdict import Cause, Finding


class Throttling(NamedTuple):
    quota: float
    share: float  # of the run's time, in periods that used the quota up
    seconds: float  # added up over the cores
    cores_wanted: float


def find(evidence: Evidence, cause: Cause) -> Finding | None:
    held = throttling(evidence)
    if held is None:
        return None
    facts = {"quota": f"{held.quota:g} CPUs. Threads ready to run waited {format_duration(held.seconds)}."}
    advice = (
        "Ask for more CPUs, or run no more threads and workers than the quota has cores (OMP_NUM_THREADS)."
    )
    if (cores := _cores_used(evidence)) is not None and cores < held.quota * held.share / 2:
        advice = "Other processes under the same quota used most of it: give the job CPUs of its own."
    summary = f"The CPU quota was used up {held.share:.0%} of the time."
    return Finding("cpu_throttled", summary, facts, advice, evidence.node)


@remembered
def throttling(evidence: Evidence) -> Throttling | None:
    readings = [(time, cgroup) for time, cgroup in evidence.cgroup_readings if cgroup.quota_cpus]
    if len(readings) < 2:
        return None
    (start, first), (end, last) = readings[0], readings[-1]
    throttled_periods = (last.cpu_nr_throttled or 0) - (first.cpu_nr_throttled or 0)
    limited = throttled_periods * (last.cpu_period_usec or 0) / 1e6
    waited = ((last.cpu_throttled_usec or 0) - (first.cpu_throttled_usec or 0)) / 1e6
    span, quota = end - start, last.quota_cpus or 0
    # A job that only just fills its quota is throttled in every period, and loses nothing.
    if limited < max(1, span / 4) or waited < max(0.5, span * min(quota, 1) / 10):
        return None
    if (cores := _cores_used(evidence)) is not None and cores < 0.02:
        return None  # it was idle, and lost nothing to whoever used the quota
    return Throttling(quota, min(1, limited / span), waited, quota + waited / limited)


def _cores_used(evidence: Evidence) -> float | None:
    """The cgroup's counters are also read at the exit, but the job's own only while sampling lasts."""
    samples = evidence.samples_alive
    seconds = samples[-1].time - samples[0].time if evidence.was_sampled_to_the_end else 0
    return evidence.cpu_seconds(0, evidence.end) / seconds if seconds else None
