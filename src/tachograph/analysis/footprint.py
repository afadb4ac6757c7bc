"""The recorder's own part of the job's memory limit, which is never the user's doing."""

from __future__ import annotations

from tachograph.analysis import thresholds
from tachograph.analysis.node import NodeModel
from tachograph.analysis.series import highest
from tachograph.record.events import JobStarted
from tachograph.record.tables import Cgroup, Footprint, Process, Sample


def footprint_in(node: NodeModel, sample: Sample) -> Footprint:
    if Footprint.__name__ in node.recording.samples.columns:
        return sample.row(Footprint)
    return Footprint(heap_files=_files_of_the_first_release(node, sample))


def footprint_at(node: NodeModel, time: float) -> Footprint:
    """The most around that moment. Files outlast a kill, so a reading from just after it counts too."""
    samples = node.between(time - thresholds.PROBE_LAG_SECONDS, time + thresholds.DYING_SECONDS)
    rows = [Footprint(), *(footprint_in(node, sample) for sample in samples)]
    return Footprint(*map(highest, zip(*rows)))


def _files_of_the_first_release(node: NodeModel, sample: Sample) -> int | None:
    """Release 0.1.0 did not measure its files, but each had the same size, and one process that mapped it."""
    size, in_tmpfs = thresholds.FIRST_RELEASE_HEAP_FILE_BYTES, sample.row(Cgroup).memory_shmem
    if not in_tmpfs or not any(start.heap_folder for start in node.events(JobStarted)):
        return None
    files = size * sum(1 for row in sample.rows(Process).values() if row.rss_shmem and row.rss_shmem <= size)
    is_all_of_it = abs(in_tmpfs - files) <= thresholds.HEAP_FILES_ERROR_SHARE * files
    return min(files, in_tmpfs) if is_all_of_it else None
