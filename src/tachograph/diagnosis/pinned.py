"""A job at its limit can thrash or swap for a long time before the kernel gives up and kills it."""

from __future__ import annotations

from itertools import takewhile

from tachograph.diagnosis.evidence import Evidence, remembered
from tachograph.diagnosis.kills import fatal_kill
from tachograph.record.tables import Cgroup, Host, Sample
from tachograph.trend import Stretch
from tachograph.units import HOUR


@remembered
def pinned_at_limit(evidence: Evidence) -> Stretch | None:
    """The stretch, up to the kill or the last sample, in which its memory could grow no further."""
    kill = fatal_kill(evidence)
    end = kill.time if kill else evidence.end
    samples = [sample for sample in evidence.samples_alive if sample.time <= end - 1]
    pinned = list(takewhile(_is_pinned, reversed(samples)))
    # One that sat there for longer was living with its limit.
    return Stretch(pinned[-1].time, end) if pinned and end - pinned[-1].time <= HOUR else None


def _is_pinned(sample: Sample) -> bool:
    cgroup, host = sample.row(Cgroup), sample.row(Host)
    if cgroup.memory_max and cgroup.memory_current and cgroup.memory_file is not None:
        cache = cgroup.memory_file - (cgroup.memory_shmem or 0)
        if cgroup.memory_current - cache >= 0.98 * cgroup.memory_max:
            return True
    return host.memory_available is not None and host.memory_available < 0.05 * (host.memory_total or 0)
