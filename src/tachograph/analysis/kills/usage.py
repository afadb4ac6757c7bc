"""Who had the memory when a kill came."""

from __future__ import annotations

from typing import NamedTuple

from tachograph.analysis import thresholds
from tachograph.analysis.footprint import footprint_at
from tachograph.analysis.kills.model import Kill
from tachograph.analysis.node import NodeModel, cached_for_each
from tachograph.record.tables import Cgroup, Host, Neighbours, Process, Sample


class OutsideUsage(NamedTuple):
    """Bytes that the job's processes did not hold. Each is None unless it was a real part of the whole."""

    files: int | None = None  # in /dev/shm or another tmpfs
    neighbours: int | None = None  # other processes under the same limit
    rest_of_host: int | None = None


def fullest_before(node: NodeModel, kill: Kill) -> Sample:
    """The fullest sample just before a kill, since the last may show the victim already gone.

    Of several that are about as full, it is the latest.
    """
    recent = node.between(kill.time - thresholds.BEFORE_KILL_SECONDS - node.interval, kill.time)
    most = max((sample.memory_seen for sample in recent), default=0)
    full = [sample for sample in recent if sample.memory_seen >= thresholds.SAME_LEVEL_SHARE * most]
    return full[-1] if full else Sample(kill.time, {})


@cached_for_each
def outside_usage(node: NodeModel, kill: Kill) -> OutsideUsage:
    sample = fullest_before(node, kill)
    job, cgroup, host = sample.memory_seen, sample.row(Cgroup), sample.row(Host)
    if not job:
        return OutsideUsage()
    if kill.scope == "host" and host.memory_total and host.memory_available is not None:
        rest = host.memory_total - host.memory_available - max(job, kill.final_size)
        is_major = rest > thresholds.REST_OF_HOST_SHARE * host.memory_total
        return OutsideUsage(rest_of_host=rest if is_major else None)
    if not kill.limit or cgroup.memory_anon is None:
        return OutsideUsage()
    mapped = sum(row.shmem_share for row in sample.rows(Process).values() if row.shmem_share)
    # Files outlast the kill, so a reading from after it counts too.
    until = kill.time + thresholds.DYING_SECONDS
    around = (reading for time, reading in node.cgroup_readings if sample.time <= time <= until)
    shmem = max((reading.memory_shmem for reading in around if reading.memory_shmem), default=0)
    ours = footprint_at(node, kill.time)
    files, others = shmem - mapped - (ours.heap_files or 0), cgroup.memory_anon - (job - mapped)
    is_shared = cgroup.memory_level or sample.row(Neighbours).present
    others_matter = (
        others - (ours.processes or thresholds.RECORDER_BYTES) > thresholds.NEIGHBOURS_SHARE * kill.limit
    )
    return OutsideUsage(
        files=files if files > thresholds.FILES_SHARE * kill.limit else None,
        neighbours=others - (ours.processes or 0) if is_shared and others_matter else None,
    )
