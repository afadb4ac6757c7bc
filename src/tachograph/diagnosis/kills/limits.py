"""What the limits in force say about a kill that has no sampled victim or no logged scope."""

from __future__ import annotations

from tachograph.diagnosis.evidence import Evidence
from tachograph.record.tables import Cgroup, Host, JobTotals, Sample

USABLE_SHARE = 0.98  # of a limit: page tables and the last of the cache take the rest


def has_own_cgroup(evidence: Evidence) -> bool:
    return bool(evidence.metadata["limits_set"]["memory"])


def is_over_half(size: int, cgroup: Cgroup) -> bool:
    """The kernel picks the largest process, and this one must have been it."""
    return cgroup.memory_max is not None and size > cgroup.memory_max / 2


def unsampled_victim_is_job(evidence: Evidence, time: float) -> bool:
    cgroup = next((cgroup for then, cgroup in reversed(evidence.cgroup_readings) if then <= time), Cgroup())
    return has_own_cgroup(evidence) or is_over_half(evidence.unsampled_peak, cgroup)


def is_host_full(sample: Sample) -> bool:
    """The job's own size counts too, since the host's figure can lag on a machine that is thrashing."""
    host = sample.row(Host)
    if host.memory_total is None or host.memory_available is None:
        return False
    return (
        host.memory_available < host.memory_total / 10
        or (sample.row(JobTotals).memory or 0) > 0.8 * host.memory_total
    )
