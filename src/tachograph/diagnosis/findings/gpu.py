"""Findings about GPUs that did less than they could."""

from __future__ import annotations

from tachograph.analysis import gpus, thresholds
from tachograph.analysis.conditions import ClockReason
from tachograph.analysis.episodes import Episode
from tachograph.analysis.episodes.gpu_starvation import gpu_starvation
from tachograph.analysis.episodes.gpu_throttling import gpu_throttling
from tachograph.analysis.episodes.input_wait import input_wait
from tachograph.analysis.node import NodeModel
from tachograph.analysis.run import RunModel
from tachograph.analysis.time.lines import LineTime, busiest_host_line
from tachograph.diagnosis import places, wording
from tachograph.diagnosis.findings import recurrence
from tachograph.diagnosis.rules import FROM_OUTSIDE, Cause, Observation

_REASONS = {
    ClockReason.THERMAL: "heat",
    ClockReason.POWER_BRAKE: "the power supply's brake",
    ClockReason.HARDWARE: "a hardware slowdown",
    ClockReason.POWER_CAP: "its power cap",
}


def gpu_starved(node: NodeModel, run: RunModel, cause: Cause) -> Observation | None:
    """A GPU sat idle while the job was busy with something else."""
    idle = gpu_starvation(node, run)
    if idle is None:
        return None
    if idle.instead.was_throttled:
        instead = "The job was held back by its CPU quota."
    elif idle.instead.disk_wait_share >= thresholds.GPU_STARVED_DISK_SHARE:
        instead = f"The job waited for storage {idle.instead.disk_wait_share:.0%} of the time."
    elif idle.instead.data_share >= thresholds.INPUT_BOUND_SHARE:
        instead = f"The job waited for its data {idle.instead.data_share:.0%} of the time."
    else:
        instead = f"The job kept {idle.instead.cores_used:.1f} CPU cores busy."
    facts = recurrence.when(idle.episodes) | {"gpu": wording.gpu(node, idle.gpu), "instead": instead}
    advice = "Feed it faster: more DataLoader workers and CPUs, data decoded beforehand, or larger batches."
    origin = None
    if line := _line_that_starved(node, run, idle):
        facts["line"] = places.at_line("The work that it waited for was mostly", line.line)
        origin = places.place_of_time(line.largest)
    which = "The busiest GPU" if idle.gpu_count > 1 else "The GPU"
    summary = (
        f"{which} was at work only {idle.utilization:.0f}% of the time {recurrence.how_long(idle.episodes)}."
    )
    return Observation("gpu_starved", summary, facts, advice, idle, origin=origin, episodes=idle.episodes)


def _line_that_starved(node: NodeModel, run: RunModel, idle: Episode) -> LineTime | None:
    wait = input_wait(run)
    if wait and wait.main.node is node and wait.start < idle.end and idle.start < wait.end:
        return wait.slow_line
    return busiest_host_line(run, node, idle)


def gpu_throttled(node: NodeModel, run: RunModel, cause: Cause) -> Observation | None:
    slowed = gpu_throttling(node)
    if slowed is None:
        return None
    (worst, *others), typical = slowed.gpus, slowed.typical
    facts = recurrence.when(slowed.episodes) | {"gpu": wording.gpu(node, worst)}
    if typical and typical.sm_clock_mhz and typical.sm_clock_max_mhz:
        heat = "" if typical.temperature is None else f", at {typical.temperature} °C"
        facts["clock"] = f"{typical.sm_clock_mhz} MHz of a possible {typical.sm_clock_max_mhz}{heat}"
    if others:
        facts["others"] = f"Also slowed: {', '.join(f'GPU {key}' for key in sorted(others))}"
    advice = "Have the machine's cooling and power limits checked, or use another GPU."
    reason = f" by {_REASONS[slowed.reason]}" if slowed.reason else ""
    summary = (
        f"A GPU was slowed{reason} {slowed.share:.0%} of the time {recurrence.how_long(slowed.episodes)}."
    )
    return Observation("gpu_throttled", summary, facts, advice, slowed, episodes=slowed.episodes)


def gpu_unused(node: NodeModel, run: RunModel, cause: Cause) -> Observation | None:
    """A job that fails may not have got as far as using its GPUs."""
    keys = gpus.never_used(node) if cause.kind in ("ok", "running", *FROM_OUTSIDE) else []
    if not keys:
        return None
    booked = len(gpus.grant(node).gpus)
    which = "the GPU" if booked == 1 else f"{len(keys)} of the {booked} GPUs"
    verb = "has not yet used" if node.is_running else "never used"
    if len(keys) == booked:
        advice = "Check `torch.cuda.is_available()` and that the model is moved to the GPU, or book no GPU."
    else:
        advice = f"Book {booked - len(keys)} with --gpus, or start a process for each, as torchrun does."
    facts = {"gpu": "\n".join(wording.gpu(node, key) for key in keys)}
    return Observation("gpu_unused", f"It {verb} {which} that it booked.", facts, advice)
