"""One OOM kill, whatever the evidence for it, and what the limits in force say about it."""

from __future__ import annotations

from dataclasses import dataclass

from tachograph.analysis import thresholds
from tachograph.analysis.conditions import host_is_full
from tachograph.analysis.node import NodeModel
from tachograph.analysis.output.messages import Quote
from tachograph.record.run import ProcessInfo
from tachograph.record.tables import Cgroup, Host, Sample


@dataclass(frozen=True)
class Kill:
    """A process that was killed because memory had run out."""

    time: float
    is_job: bool  # False for a neighbour, and where nothing shows whose it was
    process: ProcessInfo | None = None
    resident: int | None = None
    scope: str | None = None  # what ran out: "cgroup" or "host"
    limit: int | None = None
    is_logged: bool = False
    with_group: bool = False  # killed only because another process in its cgroup was
    unseen_gain: int = 0  # what an unlogged victim must have taken on after its last sample
    flagged_by: str | None = None  # Docker or Kubernetes, where its word is all the evidence
    monitor: str | None = None  # Ray or Dask, where that did the killing and not the kernel
    message: Quote | None = None  # the monitor's

    @property
    def final_size(self) -> int:
        """The least that the victim is known to have held."""
        return self.unseen_gain if self.resident is None else self.resident + self.unseen_gain


def has_own_cgroup(node: NodeModel) -> bool:
    return bool(node.metadata["limits_set"]["memory"])


def must_be_victim(size: int, cgroup: Cgroup) -> bool:
    """Whether a process of that size must have been the largest, which is the one that the kernel picks."""
    return cgroup.memory_max is not None and size > thresholds.CERTAIN_VICTIM_SHARE * cgroup.memory_max


def unsampled_victim_is_job(node: NodeModel, time: float) -> bool:
    cgroup = next((cgroup for then, cgroup in reversed(node.cgroup_readings) if then <= time), Cgroup())
    return has_own_cgroup(node) or must_be_victim(node.unsampled_peak, cgroup)


def host_may_have_run_out(sample: Sample) -> bool:
    """Whether a kill just after this sample may have been for the whole host's memory."""
    host = sample.row(Host)
    if host.memory_total is None or host.memory_available is None:
        return False
    job_fills_it = sample.memory_seen > thresholds.JOB_FILLS_HOST_SHARE * host.memory_total
    return job_fills_it or host_is_full(host, has_symptom=True)
