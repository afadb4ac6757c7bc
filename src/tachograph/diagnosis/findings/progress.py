"""Findings about a job that was held back."""

from __future__ import annotations

from tachograph.analysis import thresholds
from tachograph.analysis.episodes.cpu_throttling import cpu_throttling
from tachograph.analysis.episodes.disk_wait import disk_wait
from tachograph.analysis.node import NodeModel
from tachograph.analysis.run import RunModel
from tachograph.common.units import format_duration
from tachograph.diagnosis.findings import recurrence
from tachograph.diagnosis.rules import Cause, Observation


def cpu_throttled(node: NodeModel, run: RunModel, cause: Cause) -> Observation | None:
    held = cpu_throttling(node)
    if held is None:
        return None
    facts = recurrence.when(held.episodes) | {
        "quota": f"{held.quota:g} CPUs. Threads ready to run waited {format_duration(held.waited_seconds)}."
    }
    advice = (
        "Ask for more CPUs, or run no more threads and workers than the quota has cores (OMP_NUM_THREADS)."
    )
    if (
        held.cores_used is not None
        and held.cores_used < thresholds.THROTTLED_BY_OTHERS_SHARE * held.quota * held.share
    ):
        advice = "Other processes under the same quota used most of it: give the job CPUs of its own."
    summary = f"The CPU quota was used up {held.share:.0%} of the time {recurrence.how_long(held.episodes)}."
    return Observation("cpu_throttled", summary, facts, advice, held, episodes=held.episodes)


def waited_for_disk(node: NodeModel, run: RunModel, cause: Cause) -> Observation | None:
    wait = disk_wait(node)
    if wait is None:
        return None
    state = "Waiting for a FUSE mount to answer" if wait.is_on_fuse else "Uninterruptible sleep (D)"
    facts = recurrence.when(wait.episodes)
    if wait.process:
        facts["state"] = f"{state}, most often in {wait.process.label}"
    advice = (
        "Check the disk or network mount that it uses. Copy the data to a local SSD, or read larger files."
    )
    summary = f"The job waited for storage {wait.share:.0%} of the time {recurrence.how_long(wait.episodes)}."
    return Observation("disk_wait", summary, facts, advice, wait, episodes=wait.episodes)
