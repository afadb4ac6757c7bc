"""Outcomes that need no explaining: the job waits, never started, still runs, or succeeded."""

from __future__ import annotations

import time

from tachograph.analysis.kills import hides_a_kill
from tachograph.analysis.node import NodeModel
from tachograph.analysis.output.messages import Quote
from tachograph.analysis.run import RunModel
from tachograph.diagnosis.rules import Cause
from tachograph.record.events import (
    GpuGranted,
    GpuQueued,
    JobStarted,
    OutOfReach,
    PodPending,
    StartFailed,
    StopRequested,
)


def queued_for_gpus(node: NodeModel, run: RunModel) -> Cause | None:
    """It is, or was, in the queue for a GPU, and the job never started."""
    if isinstance(node.ending, StartFailed) and node.ending.interrupted:
        by_request = "`tacho stop` ended the wait for a GPU, and the job never started"
        return Cause("stopped", by_request if node.has(StopRequested) else node.ending.reason)
    queued = node.recording.first(GpuQueued)
    if queued and node.is_queued_for_gpus:
        # The rest of the stored notice lists who held what at the time.
        return Cause("running", queued.text.partition(":\n")[0], {}, "`tacho gpus` shows who holds what.")
    if queued and not node.ending and not node.has(JobStarted, GpuGranted):
        return Cause("lost", "tacho was killed in the queue for a GPU, and the job never started")
    return None


def not_started(node: NodeModel, run: RunModel) -> Cause | None:
    failure = node.recording.first(StartFailed)
    return Cause("start_failed", Quote(failure.reason)) if failure else None


def pending(node: NodeModel, run: RunModel) -> Cause | None:
    waits = node.events(PodPending)
    return Cause("running", waits[-1].text) if waits and node.is_running else None


def running(node: NodeModel, run: RunModel) -> Cause | None:
    if not node.is_running:
        return None
    if silence := node.recording.first(OutOfReach):
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(node.recording.last_written_at()))
        return Cause(
            "running", f"it was last heard from at {when}, and may have ended", {"target": silence.reason}
        )
    return Cause("running", "")


def succeeded(node: NodeModel, run: RunModel) -> Cause | None:
    if node.status != 0:
        return None
    return Cause(
        "ok", "exit code 0, but a process ran out of memory and was killed" if hides_a_kill(node) else ""
    )
