"""It was stopped for staying over its share of a GPU."""

from __future__ import annotations

from tachograph.common.units import format_duration, format_size
from tachograph.diagnosis import gpus
from tachograph.diagnosis.evidence import Evidence
from tachograph.diagnosis.verdict import Cause


def explain(evidence: Evidence) -> Cause | None:
    for stop in evidence.events("gpu_share_exceeded"):
        used, share = format_size(stop["used"]), format_size(stop["share"])
        facts = {
            "share": f"{share} of {gpus.label_of_uuid(evidence, stop['uuid'])}.",
            "held": f"{used}, by all its processes, after {format_duration(stop['grace'])} over the share.",
        }
        advice = f"Ask for more than {used} with --gpu-memory, or for a whole GPU with --gpus 1 alone."
        if isinstance(processes := stop.get("processes"), int) and processes > 1:
            advice += (
                f" It had {processes} processes on that GPU, and a framework's cap is for each: if they fill "
                "whatever they are allowed, as JAX does, divide the share among them instead."
            )
        return Cause("gpu_share_exceeded", "it stayed over its share of GPU memory", facts, advice)
    return None
