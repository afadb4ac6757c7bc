"""What a cluster did to one node of a job, short of evicting it."""

from __future__ import annotations

from tachograph.diagnosis import messages
from tachograph.diagnosis.evidence import Evidence, remembered
from tachograph.diagnosis.last_words import shortened
from tachograph.diagnosis.messages import Message
from tachograph.diagnosis.verdict import Cause

_LAST_LINES_SECONDS = 3  # for which the node's other ranks may still print
_LONGEST_TIME_OUT_SECONDS = 3600  # twice that of PyTorch's collectives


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
        if error := error_before_teardown(evidence):
            facts = {"error": shortened(error.headline), "exit": "It then did not exit, and had to be ended."}
            return Cause("error", "an exception was not caught", facts, "Read its output with `tacho logs`.")
        return Cause("stopped", f"it was ended because node {event['rank']} had failed")
    return None


@remembered
def error_before_teardown(evidence: Evidence) -> Message | None:
    """A rank that has failed can hang on its way out, for longer than the others take to notice."""
    for event in evidence.events("torn_down"):
        found, work = messages.split(messages.tail_lines(evidence.recording.output(last_segments=2).read()))
        last_work = max((line.time for line in work if line.time < event["time"]), default=0)
        since = max(last_work - _LAST_LINES_SECONDS, event["time"] - _LONGEST_TIME_OUT_SECONDS)
        uncaught = (message for message in found if message.reached_the_top and not message.is_ignored)
        return next((it for it in uncaught if since < it.time < event["time"]), None)
    return None
