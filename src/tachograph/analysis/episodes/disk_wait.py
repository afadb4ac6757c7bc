"""The job waiting for storage."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from tachograph.analysis import thresholds
from tachograph.analysis.episodes import Episode
from tachograph.analysis.node import NodeModel
from tachograph.analysis.series import Span, duration, spans_where, time_weighted_mean
from tachograph.record.run import ProcessInfo
from tachograph.record.tables import Process, Sample


@dataclass(frozen=True)
class DiskWait(Episode):
    """The whole run if the job mostly waited in it, or else its longest unbroken wait."""

    share: float | None  # of the time; None for one unbroken wait
    process: ProcessInfo | None  # the one that waited most often
    is_on_fuse: bool


def disk_wait(node: NodeModel) -> DiskWait | None:
    waits = [(sample.time, _is_waiting(sample)) for sample in node.samples_alive]
    share = time_weighted_mean(waits)
    is_most_of_the_run = (
        share >= thresholds.DISK_WAIT_SHARE
        and share * duration(waits) >= thresholds.DISK_WAIT_SECONDS
        and sum(flag for _, flag in waits) >= thresholds.DISK_WAIT_SAMPLES
    )
    spans = (
        [Span(waits[0][0], waits[-1][0])]
        if is_most_of_the_run
        else [
            span
            for span in spans_where(waits)
            if span.seconds >= thresholds.DISK_WAIT_UNBROKEN_SECONDS
            if len(node.between(*span)) >= thresholds.DISK_WAIT_UNBROKEN_SAMPLES
        ]
    )
    if not spans:
        return None
    waiting = Counter(
        (key, not process.is_in_disk_sleep)
        for sample in node.samples_alive
        for key, process in sample.rows(Process).items()
        if process.waits_for_storage
    )
    key, is_on_fuse = waiting.most_common(1)[0][0]
    longest = max(spans, key=lambda span: span.seconds)
    return DiskWait(*longest, share if is_most_of_the_run else None, node.processes.get(key), is_on_fuse)


def _is_waiting(sample: Sample) -> bool:
    """Whether more processes wait than run. One that waits while others compute is only prefetching."""
    rows = sample.rows(Process).values()
    return sum(row.waits_for_storage for row in rows) > sum(row.is_runnable for row in rows)
