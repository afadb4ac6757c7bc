"""Findings about a job that got nowhere, or was held back."""

from __future__ import annotations

from tachograph.analysis import thresholds
from tachograph.analysis.episodes import Episode
from tachograph.analysis.episodes.cpu_throttling import cpu_throttling
from tachograph.analysis.episodes.disk_wait import disk_wait
from tachograph.analysis.episodes.stall import Spin, Stall, places_during, spin, stalls
from tachograph.analysis.node import NodeModel
from tachograph.analysis.output.final_error import final_error
from tachograph.analysis.run import RunModel
from tachograph.common.units import format_duration
from tachograph.diagnosis import wording
from tachograph.diagnosis.rules import Cause, CauseKind, Observation
from tachograph.diagnosis.verdict import Facts
from tachograph.record.events import SignalReceived, StillAlive, WatchEnded

_MAX_PLACES, _MAX_PIDS = 5, 4
# The other causes account for whatever waiting came before them.
_MAY_FOLLOW_A_HANG: tuple[CauseKind, ...] = ("crash", "error", "gpu_fault", "lost", "signal", "time_limit")


def stalled(node: NodeModel, run: RunModel, cause: Cause) -> Observation | None:
    failed_at = _failure_time(node, cause)
    if found := stalls(node, failed_at):
        return _certain(node, found[-1])
    silence = spin(node, failed_at, may_be_ongoing=cause.kind in ("running", "stopped"))
    return _possible(node, silence) if silence else None


def _failure_time(node: NodeModel, cause: Cause) -> float | None:
    if cause.kind not in _MAY_FOLLOW_A_HANG or node.has(WatchEnded, StillAlive):
        return None
    told_to_end = [] if cause.kind == "error" else [event.time for event in node.events(SignalReceived)]
    return min([node.end, *told_to_end[-1:], *(message.time for message in final_error(node).roots[-1:])])


def _certain(node: NodeModel, stall: Stall) -> Observation:
    where = _where(node, stall)
    if stall.processes_on_disk:
        state = f"{stall.processes_on_disk} of its processes waited on a disk or a mount"
        advice = "Check the storage that it uses."
    elif stall.runnable_share >= thresholds.CPU_STARVED_RUNNABLE_SHARE:
        state, advice = "it was ready to run but got almost no CPU", "Check its CPU quota and its priority."
    else:
        state = "its processes were asleep"
        advice = "Look for a lock held across a fork, a dead worker, or a peer that never answered."
        if not where:
            advice += " With py-spy installed, the verdict shows where each process waited."
    facts = {"stall": f"From {format_duration(stall.start)} in, {state}, and it wrote nothing."} | where
    summary = f"No CPU, GPU or I/O progress for {format_duration(stall.seconds)}."
    return Observation("stalled", summary, facts, advice, stall)


def _possible(node: NodeModel, silence: Spin) -> Observation:
    usual = format_duration(silence.usual_silence_seconds)
    facts = {"silence": f"Before that, it was never silent for more than {usual}."} | _where(node, silence)
    advice = (
        "A long computation looks the same. If ranks wait on each other, check that all make the same calls."
    )
    summary = f"Possibly stalled: busy, but with no output or I/O for {format_duration(silence.seconds)}."
    return Observation("stalled", summary, facts, advice, silence, possible=True)


def _where(node: NodeModel, episode: Episode) -> Facts:
    lines = []
    for frame, processes in places_during(node, episode).items():
        pids = ", ".join(str(process.pid) for process in processes[:_MAX_PIDS])
        lines.append(f"{wording.place(frame)} (pid {pids}{', …' if len(processes) > _MAX_PIDS else ''})")
    return {"waiting": "\n".join(lines[:_MAX_PLACES])} if lines else {}


def cpu_throttled(node: NodeModel, run: RunModel, cause: Cause) -> Observation | None:
    held = cpu_throttling(node)
    if held is None:
        return None
    facts = {
        "quota": f"{held.quota:g} CPUs. Threads ready to run waited {format_duration(held.waited_seconds)}."
    }
    advice = (
        "Ask for more CPUs, or run no more threads and workers than the quota has cores (OMP_NUM_THREADS)."
    )
    if (
        held.cores_used is not None
        and held.cores_used < thresholds.THROTTLED_BY_OTHERS_SHARE * held.quota * held.share
    ):
        advice = "Other processes under the same quota used most of it: give the job CPUs of its own."
    return Observation(
        "cpu_throttled", f"The CPU quota was used up {held.share:.0%} of the time.", facts, advice
    )


def waited_for_disk(node: NodeModel, run: RunModel, cause: Cause) -> Observation | None:
    wait = disk_wait(node)
    if wait is None:
        return None
    extent = (
        f"for {format_duration(wait.seconds)} on end"
        if wait.share is None
        else f"{wait.share:.0%} of the time"
    )
    state = "Waiting for a FUSE mount to answer" if wait.is_on_fuse else "Uninterruptible sleep (D)"
    facts = {"state": f"{state}, most often in {wait.process.label}" if wait.process else state}
    advice = (
        "Check the disk or network mount that it uses. Copy the data to a local SSD, or read larger files."
    )
    return Observation("disk_wait", f"The job waited for storage {extent}.", facts, advice)
