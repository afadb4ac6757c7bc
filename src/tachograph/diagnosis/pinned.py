"""A job at its limit can thrash or swap for a long time before the kernel gives up and kills it."""

from __future__ import annotations

from itertools import takewhile

from tachograph.analysis.trend import Stretch
from tachograph.common.units import HOUR
from tachograph.diagnosis.evidence import Evidence, remembered
from tachograph.diagnosis.kills import fatal_kill
from tachograph.record.tables import Cgroup, Host, Sample


@remembered
def pinned_at_limit(evidence: Evidence) -> Stretch | None:
    """The stretch, up to the kill or the last sample, in which its memory could grow no further."""
    kill = fatal_kill(evidence)
    end = kill.time if kill else evidence.end
    samples = [sample for sample in evidence.samples_alive if sample.time <= end - 1]
    is_pinned = _host_is_full if kill and kill.scope == "host" else _cgroup_is_full
    pinned = list(takewhile(is_pinned, reversed(samples)))
    # One that sat there for longer was living with its limit.
    return Stretch(pinned[-1].time, end) if pinned and end - pinned[-1].time <= HOUR else None


def _cgroup_is_full(sample: Sample) -> bool:
    cgroup = sample.row(Cgroup)
    if not cgroup.memory_max or not cgroup.memory_current or cgroup.memory_file is None:
        return False
    cache = cgroup.memory_file - (cgroup.memory_shmem or 0)
    return cgroup.memory_current - cache >= 0.98 * cgroup.memory_max


def _host_is_full(sample: Sample) -> bool:
    host = sample.row(Host)
    return host.memory_available is not None and host.memory_available < 0.05 * (host.memory_total or 0)
