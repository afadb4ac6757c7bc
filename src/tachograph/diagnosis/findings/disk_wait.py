"""The job spent its time waiting for storage."""

from __future__ import annotations

from collections import Counter

from tachograph.analysis.trend import stretches
from tachograph.common.units import MINUTE, format_duration
from tachograph.diagnosis.evidence import Evidence
from tachograph.diagnosis.timeshare import mean_over_time, span
from tachograph.diagnosis.verdict import Cause, Finding
from tachograph.record.tables import Process, Sample

_FEWEST_SAMPLES = 4


def find(evidence: Evidence, cause: Cause) -> Finding | None:
    waits = [(sample.time, _is_waiting(sample)) for sample in evidence.samples_alive]
    share = mean_over_time(waits)
    unbroken = [
        stretch
        for stretch in stretches(waits)
        # In the outline of a long run, two samples far apart say nothing of the time between.
        if stretch.seconds >= MINUTE and len(evidence.between(stretch.start, stretch.end)) >= 10
    ]
    if share >= 0.5 and share * span(waits) >= 4 and sum(flag for _, flag in waits) >= _FEWEST_SAMPLES:
        extent = f"{share:.0%} of the time"
    elif unbroken:
        extent = f"for {format_duration(max(stretch.seconds for stretch in unbroken))} on end"
    else:
        return None
    waiting = [
        (key, process.state == ord("D"))
        for sample in evidence.samples_alive
        for key, process in sample.rows(Process).items()
        if process.waits_for_storage
    ]
    key, is_uninterruptible = Counter(waiting).most_common(1)[0][0]
    state = "Uninterruptible sleep (D)" if is_uninterruptible else "Waiting for a FUSE mount to answer"
    worst = evidence.processes.get(key)
    facts = {"state": state + (f", most often in {worst.label}" if worst else "")}
    advice = (
        "Check the disk or network mount that it uses. Copy the data to a local SSD, or read larger files."
    )
    return Finding("disk_wait", f"The job waited for storage {extent}.", facts, advice, evidence.node)


def _is_waiting(sample: Sample) -> bool:
    """One worker that waits while others compute is how prefetching should look."""
    rows = sample.rows(Process).values()
    return sum(row.waits_for_storage for row in rows) > sum(row.state == ord("R") for row in rows)
