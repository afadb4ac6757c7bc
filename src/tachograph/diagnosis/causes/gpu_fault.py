"""A GPU failed under the job."""

from __future__ import annotations

from tachograph.diagnosis import gpus
from tachograph.diagnosis.evidence import Evidence
from tachograph.diagnosis.last_words import last_words
from tachograph.diagnosis.verdict import Cause
from tachograph.gpus.nvml import HARDWARE_XIDS, LOST

_HARDWARE_ERROR = r"uncorrectable (?:ECC|NVLink) error"
_GPU_ERROR = r"CUDA|NCCL|cuDNN|CUBLAS"
_NOTICED_SECONDS = 60
_COLLECTIVE_TIMEOUT_SECONDS = 1900


def explain(evidence: Evidence) -> Cause | None:
    words = last_words(evidence)
    said = words.quote(_GPU_ERROR)
    facts = {}
    for event in evidence.events("gpu_lost") + evidence.events("xid"):
        meaning = HARDWARE_XIDS.get(event["xid"]) if "xid" in event else LOST
        used = gpus.was_used(evidence, event["id"], event["time"])
        delay = evidence.end - event["time"]
        has_other_reason = words.final is not None and not said and not words.is_second_hand
        is_linked = (
            delay <= (_COLLECTIVE_TIMEOUT_SECONDS if said else _NOTICED_SECONDS) and not has_other_reason
        )
        if meaning and is_linked and (used or (used is None and said)):
            number = f"Xid {event['xid']}, " if "xid" in event else ""
            facts["gpu"] = f"{gpus.label(evidence, event['id'])}: {number}{meaning}."
    if not facts and not words.quote(_HARDWARE_ERROR):
        return None
    if said:
        facts["error"] = said
    advice = (
        "The fault is not in your code. Run on another GPU, and report this one to whoever runs the machine."
    )
    return Cause("gpu_fault", "a GPU hardware fault", facts, advice)
