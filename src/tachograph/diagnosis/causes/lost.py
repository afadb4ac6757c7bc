"""The record does not say how the job ended."""

from __future__ import annotations

import signal

from tachograph.common.units import format_size
from tachograph.diagnosis.causes.signalled import (
    AFTER_SIGTERM,
    GRACE_SECONDS,
    describe_exit,
    describe_received,
)
from tachograph.diagnosis.evidence import Evidence
from tachograph.diagnosis.verdict import Cause
from tachograph.record.tables import Cgroup, JobTotals


def explain(evidence: Evidence) -> Cause | None:
    if evidence.status is not None:
        return None
    if evidence.events("watch_ended"):
        return Cause("lost", "watching was stopped while the process ran on")
    if evidence.ending:
        return Cause("lost", "the process ended, and this kernel tells only its parent how")
    if evidence.events("still_alive") and evidence.top:
        advice = f"Record the rest with `tacho watch {evidence.top.pid}`."
        return Cause(
            "lost", f"the recorder was killed, and pid {evidence.top.pid} runs on without it", {}, advice
        )
    last = evidence.samples_alive[-1] if evidence.samples_alive else evidence.last_sample
    cgroup, memory = last.row(Cgroup), last.row(JobTotals).memory
    facts = {}
    advice = "Ask whatever ran it: the scheduler's accounting, the pod's status or the host's journal."
    if container := describe_exit(evidence):
        facts["exit"] = container
    if cgroup.memory_held and cgroup.memory_max:
        facts["memory"] = (
            f"{format_size(cgroup.memory_held)} of {format_size(cgroup.memory_max)} at the last sample."
        )
        if cgroup.memory_held >= 0.85 * cgroup.memory_max and not container:
            facts["memory"] += " That fits an OOM kill of the whole container, but none was recorded."
            advice = "To confirm an OOM kill, look for OOMKilled in the container's status, or read `dmesg`."
    elif memory:
        facts["memory"] = f"{format_size(memory)} at the last sample."
    for received in evidence.events("signal")[-1:]:
        facts["signal"] = describe_received(evidence, received)
        if received["number"] == signal.SIGTERM and evidence.end - received["time"] <= GRACE_SECONDS:
            advice = f"{AFTER_SIGTERM} {advice}"
    if evidence.events("pod_failed"):
        reason = "its Job counts the pod as failed, but the pod was gone before it was read"
        return Cause("lost", reason, facts, "Keep the record on a volume claim, with `recordClaim`.")
    return Cause("lost", "the recorder ended without seeing the job end", facts, advice)
