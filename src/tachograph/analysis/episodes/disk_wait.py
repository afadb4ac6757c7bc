"""The job waiting for storage."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from tachograph.analysis import thresholds
from tachograph.analysis.episodes import Episode, Recurring, shares
from tachograph.analysis.episodes.shares import Reading
from tachograph.analysis.node import NodeModel
from tachograph.analysis.series import Span
from tachograph.analysis.summary import reader
from tachograph.record.run import ProcessInfo
from tachograph.record.tables import Process


@dataclass(frozen=True)
class DiskWait(Recurring):
    """Time in which the job mostly waited, or waited for long without a break."""

    share: float  # of the time, in all such episodes
    process: ProcessInfo | None  # the one that waited most often, at the worst of the longest
    is_on_fuse: bool


def disk_wait(node: NodeModel) -> DiskWait | None:
    readings = (Reading(it, it.job.disk_wait_ms, it.job.watched_ms) for it in reader.intervals(node))
    mostly = [
        stretch
        for stretch in shares.episodes_with_share(
            readings, thresholds.DISK_WAIT_SHARE, thresholds.DISK_WAIT_SECONDS
        )
        if stretch.total("disk_wait_samples") >= thresholds.DISK_WAIT_SAMPLES
    ]
    covered = [stretch.episode for stretch in mostly]
    unbroken = [
        Episode(*span)
        for span in reader.spans_of(reader.intervals(node), "disk_wait")
        if _is_long(node, span)
    ]
    if not covered and not unbroken:
        return None
    start, end, episodes = shares.extent([*covered, *unbroken])
    other_seconds = sum(stretch.known_seconds - stretch.bad_seconds for stretch in mostly)
    share = 1 - other_seconds / sum(episode.seconds for episode in episodes)
    worst = max(reader.overlapping(node, start, end), key=lambda it: it.job.disk_wait_ms)
    waiting = Counter(
        (key, not process.is_in_disk_sleep)
        for sample in reader.samples_near(node, worst)
        for key, process in sample.rows(Process).items()
        if process.waits_for_storage
    )
    key, is_on_fuse = max(waiting, key=waiting.__getitem__, default=(-1, False))
    return DiskWait(start, end, episodes, share, node.processes.get(key), is_on_fuse)


def _is_long(node: NodeModel, span: Span) -> bool:
    if span.seconds < thresholds.DISK_WAIT_UNBROKEN_SECONDS:
        return False
    samples = sum(it.job.disk_wait_samples for it in reader.overlapping(node, *span))
    return samples >= thresholds.DISK_WAIT_UNBROKEN_SAMPLES
