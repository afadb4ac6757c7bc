"""Findings about GPUs that did less than they could."""

from __future__ import annotations

from tachograph.analysis import thresholds
from tachograph.analysis.episodes.cpu_throttling import cpu_throttling
from tachograph.analysis.episodes.gpu_starvation import gpu_starvation
from tachograph.analysis.episodes.gpu_throttling import ClockReason, gpu_throttling
from tachograph.analysis.node import NodeModel
from tachograph.analysis.run import RunModel
from tachograph.diagnosis import wording
from tachograph.diagnosis.rules import Cause, Observation

_REASONS = {
    ClockReason.THERMAL: "heat",
    ClockReason.POWER_BRAKE: "the power supply's brake",
    ClockReason.HARDWARE: "a hardware slowdown",
    ClockReason.POWER_CAP: "its power cap",
}


def gpu_starved(node: NodeModel, run: RunModel, cause: Cause) -> Observation | None:
    """A GPU sat idle while the job was busy with something else."""
    idle = gpu_starvation(node)
    if idle is None:
        return None
    if cpu_throttling(node):
        instead = "The job was held back by its CPU quota."
    elif idle.disk_wait_share >= thresholds.GPU_STARVED_DISK_SHARE:
        instead = f"The job waited for storage {idle.disk_wait_share:.0%} of the time."
    elif idle.cores_used >= thresholds.GPU_STARVED_CORES:
        instead = f"The job kept {idle.cores_used:.1f} CPU cores busy."
    else:
        return None
    facts = {"gpu": wording.gpu(node, idle.gpu), "instead": instead}
    advice = "Feed it faster: more DataLoader workers and CPUs, data decoded beforehand, or larger batches."
    which = "The busiest GPU" if idle.gpu_count > 1 else "The GPU"
    summary = f"{which} was at work only {idle.utilization:.0f}% of the time."
    return Observation("gpu_starved", summary, facts, advice, idle)


def gpu_throttled(node: NodeModel, run: RunModel, cause: Cause) -> Observation | None:
    slowed = gpu_throttling(node)
    if slowed is None:
        return None
    facts, typical = {"gpu": wording.gpu(node, slowed.gpu)}, slowed.typical
    if typical.sm_clock_mhz and typical.sm_clock_max_mhz:
        heat = "" if typical.temperature is None else f", at {typical.temperature} °C"
        facts["clock"] = f"{typical.sm_clock_mhz} MHz of a possible {typical.sm_clock_max_mhz}{heat}"
    advice = "Have the machine's cooling and power limits checked, or use another GPU."
    summary = f"A GPU was slowed by {_REASONS[slowed.reason]} {slowed.share:.0%} of the time."
    return Observation("gpu_throttled", summary, facts, advice)
