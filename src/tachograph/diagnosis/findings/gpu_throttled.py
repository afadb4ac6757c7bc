"""A GPU slowed its clock while the job was using it."""

from __future__ import annotations

from tachograph.diagnosis import gpus
from tachograph.diagnosis.evidence import Evidence
from tachograph.diagnosis.timeshare import mean_over_time, span
from tachograph.diagnosis.verdict import Cause, Finding
from tachograph.record.tables import Gpu

_POWER_CAP = 0x4
_REASONS = {
    0x60: "heat",
    0x80: "the power supply's brake",
    0x8: "a hardware slowdown",
    _POWER_CAP: "its power cap",
}


def find(evidence: Evidence, cause: Cause) -> Finding | None:
    worst = (0.0, 0, [Gpu()])
    for key, readings in gpus.held_by_job(evidence).items():
        share = mean_over_time([(time, _reason(gpu) is not None) for time, gpu in readings])
        if share >= 0.2 and share * span(readings) >= 3 and share > worst[0]:
            worst = (share, key, [gpu for _, gpu in readings if _reason(gpu)])
    share, key, slowed = worst
    if not share:
        return None
    typical = sorted(slowed, key=lambda gpu: gpu.sm_clock_mhz or 0)[len(slowed) // 2]
    facts = {"gpu": gpus.label(evidence, key)}
    if typical.sm_clock_mhz and typical.sm_clock_max_mhz:
        heat = "" if typical.temperature is None else f", at {typical.temperature} °C"
        facts["clock"] = f"{typical.sm_clock_mhz} MHz of a possible {typical.sm_clock_max_mhz}{heat}"
    advice = "Have the machine's cooling and power limits checked, or use another GPU."
    summary = f"A GPU was slowed by {_reason(typical)} {share:.0%} of the time."
    return Finding("gpu_throttled", summary, facts, advice, evidence.node)


def _reason(gpu: Gpu) -> str | None:
    reasons = gpu.clock_reasons or 0
    # A healthy GPU under full load runs at its power cap, a little below its top clock.
    if not gpu.sm_clock_mhz or gpu.sm_clock_mhz >= 0.6 * (gpu.sm_clock_max_mhz or 0):
        reasons &= ~_POWER_CAP
    return (
        next((text for mask, text in _REASONS.items() if reasons & mask), None)
        if gpu.utilization != 0
        else None
    )
