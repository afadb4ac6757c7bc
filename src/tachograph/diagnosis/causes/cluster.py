"""What a cluster did to one node of a job, short of evicting it."""

from __future__ import annotations

from tachograph.diagnosis.evidence import Evidence
from tachograph.diagnosis.verdict import Cause


def pending(evidence: Evidence) -> Cause | None:
    waits = evidence.events("pending")
    return Cause("running", waits[-1]["text"]) if waits and evidence.is_running else None


def stopped_by_agent(evidence: Evidence) -> Cause | None:
    """The recorder, which would give the figures, cannot always tell a container's processes on the GPU."""
    for event in evidence.events("stopped_by_agent"):
        advice = "Ask for more with --gpu-memory, or for a whole GPU with --gpus 1 alone."
        return Cause(
            "gpu_share_exceeded", "it stayed over its share of GPU memory", {"agent": event["text"]}, advice
        )
    return None


def torn_down(evidence: Evidence) -> Cause | None:
    for event in evidence.events("torn_down"):
        return Cause("stopped", f"it was ended because node {event['rank']} had failed")
    return None
