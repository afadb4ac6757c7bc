"""The finding for a job that got nowhere."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tachograph.analysis import slurm, thresholds
from tachograph.analysis.episodes import Episode, shares
from tachograph.analysis.episodes.stall import (
    Spin,
    Stall,
    places_during,
    processes_on_disk,
    spin,
    stalls,
    standstills,
)
from tachograph.analysis.node import NodeModel
from tachograph.analysis.output.final_error import final_error
from tachograph.analysis.run import RunModel
from tachograph.analysis.time.mains import all_mains
from tachograph.analysis.time.whereabouts import Whereabouts, whereabouts
from tachograph.common.units import format_duration
from tachograph.diagnosis import hangs, wording
from tachograph.diagnosis.findings import recurrence
from tachograph.diagnosis.rules import Cause, CauseKind, Located, Observation
from tachograph.diagnosis.verdict import Facts
from tachograph.record.events import SignalReceived, StallTimedOut, StillAlive, WatchEnded

_MAX_PLACES, _MAX_PIDS = 5, 4
# The other causes account for whatever waiting came before them.
_MAY_FOLLOW_A_HANG: tuple[CauseKind, ...] = (
    "collective_error", "crash", "error", "gpu_fault", "lost", "signal", "time_limit",
)  # fmt: skip
_OF_A_MOVING_JOB = "input_bound", "pauses", "slowdown", "straggler"
USUAL_ADVICE = "Look for a lock held across a fork, a dead worker, or a peer that never answered."


def stalled(node: NodeModel, run: RunModel, cause: Cause) -> Observation | None:
    """What one node's counters show. `joined` adds where the job was."""
    if slurm.started_srun(node):  # which sleeps while its tasks work
        return None
    if timed_out := node.recording.first(StallTimedOut):
        return _standing_still([Episode(timed_out.since, timed_out.time)])
    failed_at = _failure_time(node, cause)
    idle = stalls(node, failed_at)
    if busy := [it for it in standstills(node, failed_at) if not _lies_in(it, idle)]:
        return _standing_still([*idle, *busy])
    if idle:
        return _idle(node, idle)
    silence = spin(node, failed_at, may_be_ongoing=cause.kind in ("running", "stopped"))
    return _possible(node, silence) if silence else None


def joined(run: RunModel, found: list[Located]) -> list[Located]:
    """All of a run's findings, without those that only describe a stall in other words."""
    found = _as_one(run, found)
    stalled = [
        _on_the_runs_clock(run, node, it) for node, it in found if it.kind == "stalled" and not it.possible
    ]
    still = [episode for each in stalled for episode in each]
    return [
        (node, it)
        for node, it in found
        if it.kind not in _OF_A_MOVING_JOB
        or not all(_lies_in(each, still) for each in _on_the_runs_clock(run, node, it))
    ]


def _on_the_runs_clock(run: RunModel, node: NodeModel, found: Observation) -> list[Episode]:
    episodes = found.episodes or [found.episode or Episode(0, node.end)]
    return [Episode(it.start + run.offset(node), it.end + run.offset(node)) for it in episodes]


def _as_one(run: RunModel, found: list[Located]) -> list[Located]:
    """Ranks stall together, so their nodes' stalls become one finding, which shows every rank."""
    ranked = {main.node for main in all_mains(run) if main.group}
    stalled_ranks = [(node, it) for node, it in found if it.kind == "stalled" and node in ranked]
    chosen = min(stalled_ranks, key=lambda it: it[1].possible, default=None)
    return [
        (node, _explained(run, node, it, node in ranked) if it.kind == "stalled" else it)
        for node, it in found
        if it.kind != "stalled" or node not in ranked or (chosen and it is chosen[1])
    ]


def whereabouts_in(run: RunModel, node: NodeModel, episode: Episode, has_peers: bool) -> list[Whereabouts]:
    """Where the node's processes, or all ranks, were towards the end of a stall."""
    margin = min(thresholds.BEFORE_ERROR_SECONDS, episode.seconds / 4)
    window = min(thresholds.WHEREABOUTS_SECONDS, episode.seconds / 2)
    return whereabouts(run, run.common_time(node, episode.end - margin), window, None if has_peers else node)


def _explained(run: RunModel, node: NodeModel, stall: Observation, has_peers: bool) -> Observation:
    episode = stall.episode or Episode(0, node.end)
    found = whereabouts_in(run, node, episode, has_peers)
    if not found:
        return stall
    hang = hangs.explain(found)
    is_known = isinstance(episode, Stall) and _held_up_by(node, episode)
    advice = hang.advice if hang.advice and not is_known else stall.advice
    stall = replace(stall, facts=hang.facts | stall.facts, advice=advice, origin=hang.origin)
    if hang.reason and hang.is_certain:
        return replace(stall, summary=f"{stall.summary.removesuffix('.')}: {hang.reason}.")
    if hang.reason:
        summary = f"Possibly stalled: {hang.reason}, with no output for {format_duration(episode.seconds)}."
        return replace(stall, summary=summary, possible=True)
    return stall


def _failure_time(node: NodeModel, cause: Cause) -> float | None:
    if cause.kind not in _MAY_FOLLOW_A_HANG or node.has(WatchEnded, StillAlive):
        return None
    told_to_end = [] if cause.kind == "error" else [event.time for event in node.events(SignalReceived)]
    return min([node.end, *told_to_end[-1:], *(message.time for message in final_error(node).roots[:1])])


def _lies_in(episode: Episode, others: Sequence[Episode]) -> bool:
    """For the most part."""
    overlap = sum(max(0, min(it.end, episode.end) - max(it.start, episode.start)) for it in others)
    return overlap > episode.seconds / 2


def _standing_still(found: list[Episode]) -> Observation:
    episodes = shares.extent(found)[2]
    facts = recurrence.when(episodes) if len(episodes) > 1 else {}
    facts["stall"] = f"From {format_duration(episodes[-1].start)} in, its main threads did not move on."
    summary = f"No progress {recurrence.how_long(episodes)}."
    return Observation("stalled", summary, facts, USUAL_ADVICE, episodes[-1], episodes=episodes)


def _idle(node: NodeModel, found: list[Stall]) -> Observation:
    """Of several stalls, it describes the last, which may be the one that the job ended in."""
    stall = found[-1]
    state, advice = _held_up_by(node, stall) or ("its processes were asleep", USUAL_ADVICE)
    facts = recurrence.when(found) if len(found) > 1 else {}
    facts["stall"] = f"From {format_duration(stall.start)} in, {state}, and it wrote nothing."
    summary = f"No CPU, GPU or I/O progress {recurrence.how_long(found)}."
    return Observation("stalled", summary, facts | _captured(node, stall), advice, stall, episodes=found)


def _held_up_by(node: NodeModel, stall: Stall) -> tuple[str, str] | None:
    """A state and its advice, where the counters know better than the stacks."""
    if on_disk := processes_on_disk(node, stall):
        return f"{on_disk} of its processes waited on a disk or a mount", "Check the storage that it uses."
    if stall.runnable_share >= thresholds.CPU_STARVED_RUNNABLE_SHARE:
        return "it was ready to run but got no CPU", "Check its CPU quota and its priority."
    return None


def _possible(node: NodeModel, silence: Spin) -> Observation:
    usual = format_duration(silence.usual_silence_seconds)
    facts = {"silence": f"Before that, it was never silent for more than {usual}."} | _captured(node, silence)
    advice = (
        "A long computation looks the same. If ranks wait on each other, check that all make the same calls."
    )
    summary = f"Possibly stalled: busy, but with no output or I/O for {format_duration(silence.seconds)}."
    return Observation("stalled", summary, facts, advice, silence, possible=True)


def _captured(node: NodeModel, episode: Episode) -> Facts:
    lines = []
    for frame, processes in places_during(node, episode).items():
        pids = ", ".join(str(process.pid) for process in processes[:_MAX_PIDS])
        lines.append(f"{wording.place(frame)} (pid {pids}{', …' if len(processes) > _MAX_PIDS else ''})")
    return {"waiting": "\n".join(lines[:_MAX_PLACES])} if lines else {}
