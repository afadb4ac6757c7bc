"""The record does not say how the job ended."""

from __future__ import annotations

import signal

from tachograph.analysis import thresholds
from tachograph.analysis.conditions import cgroup_is_nearly_full
from tachograph.analysis.node import NodeModel
from tachograph.analysis.run import RunModel
from tachograph.common.units import format_size
from tachograph.diagnosis import wording
from tachograph.diagnosis.rules import Cause
from tachograph.record.events import PodFailed, SignalReceived, SlurmEnded, StillAlive, WatchEnded
from tachograph.record.tables import Cgroup

_CONFIRM_OOM = "To confirm an OOM kill, look for OOMKilled in the container's status, or read `dmesg`."


def explain(node: NodeModel, run: RunModel) -> Cause | None:
    if node.status is not None:
        return None
    if node.has(WatchEnded):
        return Cause("lost", "watching was stopped while the process ran on")
    if node.ending:
        return Cause("lost", "the process ended, and this kernel tells only its parent how")
    if node.has(StillAlive) and node.top:
        advice = f"Record the rest with `tacho watch {node.top.pid}`."
        return Cause(
            "lost", f"the recorder was killed, and pid {node.top.pid} runs on without it", {}, advice
        )
    last = node.samples_alive[-1] if node.samples_alive else node.last_sample
    cgroup, facts = last.row(Cgroup), {}
    advice = "Ask whatever ran it: the scheduler's accounting, the pod's status or the host's journal."
    if place := node.recording.slurm:
        advice = f"Ask Slurm, with `sacct -j {place.job_label}`."
        if any(report.how == "out_of_memory" for report in node.events(SlurmEnded)):
            facts["slurm"] = (
                "It has the step as OUT_OF_MEMORY: the kernel killed at least one of its processes."
            )
    if container := wording.platform_exit(node):
        facts["exit"] = container
    if cgroup.memory_held and cgroup.memory_max:
        facts["memory"] = (
            f"{format_size(cgroup.memory_held)} of {format_size(cgroup.memory_max)} at the last sample."
        )
        if cgroup_is_nearly_full(cgroup) and not node.platform_exit:
            facts["memory"] += " That fits an OOM kill of the whole container, but none was recorded."
            advice = advice if place else _CONFIRM_OOM
    elif last.memory_seen:
        facts["memory"] = f"{format_size(last.memory_seen)} at the last sample."
    for received in node.events(SignalReceived)[-1:]:
        facts["signal"] = wording.signal_received(node, received)
        if received.number == signal.SIGTERM and node.end - received.time <= thresholds.SIGNAL_GRACE_SECONDS:
            advice = f"{wording.SAVE_SOONER} {advice}"
    if node.has(PodFailed):
        reason = "its Job counts the pod as failed, but the pod was gone before it was read"
        return Cause("lost", reason, facts, "Keep the record on a volume claim, with `recordClaim`.")
    return Cause("lost", "the recorder ended without seeing the job end", facts, advice)
