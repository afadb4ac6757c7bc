"""Asks the rules about every node, and puts their answers together."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import astuple, dataclass, replace
from typing import NamedTuple, get_args

from tachograph.analysis import gpus, thresholds
from tachograph.analysis.kills import fatal_kill
from tachograph.analysis.node import NodeModel
from tachograph.analysis.output.messages import Quote
from tachograph.analysis.profile import gpu as gpu_profiles
from tachograph.analysis.profile import heap
from tachograph.analysis.run import RunModel
from tachograph.analysis.series import highest
from tachograph.analysis.time.lines import hotspots
from tachograph.analysis.time.steps import progress
from tachograph.common.units import format_duration
from tachograph.diagnosis import causes, findings, slurm_suggestions
from tachograph.diagnosis.blame import blame
from tachograph.diagnosis.blame_facts import blame_facts
from tachograph.diagnosis.causes import error, oom_kill
from tachograph.diagnosis.findings import gpu_memory, stalls
from tachograph.diagnosis.first_failure import Outcome, failure_facts, in_order_of_blame
from tachograph.diagnosis.history import with_history
from tachograph.diagnosis.origin import Origin, origin_of
from tachograph.diagnosis.own_paths import with_own_paths
from tachograph.diagnosis.places import place_of_time
from tachograph.diagnosis.rules import FROM_OUTSIDE, Cause, CauseKind, FindingKind, Located, Observation
from tachograph.diagnosis.sections import Section, sections_of
from tachograph.diagnosis.suggestions import suggest
from tachograph.diagnosis.unseen import Gap, gaps_in
from tachograph.diagnosis.verdict import (
    Facts,
    Finding,
    GpuLine,
    Hotspot,
    Peak,
    Period,
    Progress,
    Verdict,
    Victim,
    gpu_line_of,
    line_of,
)
from tachograph.record.events import PodPending
from tachograph.record.run import Recording, StoredRun
from tachograph.record.tables import Cgroup

CAUSES: tuple[str, ...] = get_args(CauseKind)

_MAX_LINES = 10  # of holders, of hotspots, and of each node's culprits
_STEP_DECIMALS = 6
_OPENINGS: dict[CauseKind, str] = {
    "running": "Running for {}",
    "ok": "Finished in {}",
    "start_failed": "Did not start",
    "stopped": "Stopped after {}",
    "lost": "Recorded for {}",
    "crash": "Crashed after {}",
    "hang": "Ended after {}",
}
_KILLS: tuple[CauseKind, ...] = ("evicted", "gpu_share_exceeded", "oom_kill", "signal", "time_limit")
_ABOUT_MEMORY: tuple[FindingKind, ...] = (
    "memory_growth",
    "cow_growth",
    "allocator_retention",
    "child_oom_kill",
)
_TOLD_WITH_A_GPU_FAILURE = {"growth": "gpu_memory_growth", "fragmentation": "gpu_fragmentation"}


@dataclass(frozen=True)
class Diagnosis:
    """A verdict, with what a view needs to lay it out and its JSON does not hold."""

    verdict: Verdict
    sections: list[Section]
    gaps: list[Gap]
    may_pass: bool = False  # as the cause has it
    traceback: str | None = None  # the first error, as the job printed it


class _Details(NamedTuple):
    verdict: Verdict
    cause: Cause  # with what led to it
    told_with_cause: list[Finding]  # the cause's own rows say all of these
    gaps: list[Gap]


def diagnose(run: StoredRun, recordings: list[Recording], brief: bool = False) -> Verdict:
    """The run's verdict. `brief` leaves out findings and suggestions, and reads little of a healthy run."""
    return diagnosis_of(run, recordings, brief).verdict


def diagnosis_of(
    run: StoredRun, recordings: list[Recording], brief: bool = False, with_quotes: bool = True
) -> Diagnosis:
    """The verdict for a view. Without quotes, it has nothing from the job's output or command."""
    if not recordings:
        kind, summary = (
            ("running", "Starting: nothing is recorded yet.")
            if run.is_starting
            else ("lost", "Nothing was recorded.")
        )
        verdict = Verdict(run.id, run.name, None, kind, None, 0, summary)
        return Diagnosis(verdict, sections_of(verdict, []), [])
    model = RunModel(recordings)
    outcomes = [_outcome(node, model, brief) for node in model.nodes]
    ordered = in_order_of_blame(model, outcomes)
    first = ordered[0]
    node, cause = first.node, first.cause
    duration, opening = _duration_and_opening(model, first)
    has_reason = cause.reason and (with_quotes or not isinstance(cause.reason, Quote))
    verdict = Verdict(
        run=run.id,
        name=run.name,
        node=node.name,
        cause=cause.kind,
        exit_code=_exit_code(ordered),
        duration=round(duration, 3),
        summary=f"{opening}: {cause.reason.removesuffix('.')}." if has_reason else f"{opening}.",
        victim=Victim(node.name, cause.victim.pid, cause.victim.name) if cause.victim else None,
        killer=cause.killer,
        rank=_rank(first),
        peak=Peak(*map(highest, zip(*(astuple(_peak(each)) for each in model.nodes)))),
    )
    among_nodes = failure_facts(model, ordered, with_quotes)
    details = _Details(verdict, cause, [], [])
    if not brief:
        details = _details(verdict, model, [first, *(it for it in outcomes if it is not first)])
    origin = first.origin
    is_shown = with_quotes or not origin.is_quoted
    verdict = replace(
        details.verdict,
        evidence=_evidence(details.cause, origin, among_nodes),
        advice=details.cause.advice,
        error=origin.text if is_shown else None,
        origin=details.cause.origin or (origin.place if is_shown else None),
    )
    if not brief:
        verdict = with_history(verdict, run, node.recording, with_quotes)
    if not with_quotes:
        verdict = _with_facts(verdict, _without_quotes)
    verdict, told = with_own_paths(run, verdict), with_own_paths(run, details.told_with_cause)
    sections = sections_of(verdict, told, slurm_suggestions.are_wanted(model))
    return Diagnosis(
        _with_facts(verdict, _as_plain_text),
        sections,
        details.gaps,
        cause.may_pass,
        origin.message.text if origin.message and with_quotes else None,
    )


def _outcome(node: NodeModel, run: RunModel, brief: bool) -> Outcome:
    cause = next(cause for rule in causes.RULES if (cause := rule(node, run)))
    if cause.kind in FROM_OUTSIDE and not brief:
        cause = replace(cause, facts=cause.facts | error.facts_of_a_hung_exit(node))
    return Outcome(node, cause, origin_of(node, run, cause))


def _evidence(cause: Cause, origin: Origin, among_nodes: Facts) -> Facts:
    if cause.kind == "hang" or (cause.kind == "collective_error" and cause.origin):
        return cause.facts  # they name every rank, and the error was raised in one that only waited
    if cause.gpu_failure and cause.origin:  # its own row has the line that the error was raised at
        return (among_nodes or replace(origin, place=cause.origin).rank_facts()) | cause.facts
    return (among_nodes or origin.rank_facts()) | origin.in_facts(cause.facts)


def _rank(first: Outcome) -> int | None:
    cause = first.cause
    if cause.kind in ("ok", "running") or cause.is_for_all:
        return None
    return cause.origin.rank if cause.origin and cause.origin.rank is not None else first.rank


def _exit_code(ordered: list[Outcome]) -> int | None:
    """That of the node that speaks for the run, unless it left with 0 and so made the others fail."""
    first = ordered[0]
    if first.cause.kind == "running":
        return None
    if first.node.status == 0 and first.origin.message:
        return next((it.node.exit_code for it in ordered if it.node.exit_code), 0)
    return first.node.exit_code


def _duration_and_opening(run: RunModel, outcome: Outcome) -> tuple[float, str]:
    node, kind = outcome.node, outcome.cause.kind
    if node.is_queued_for_gpus or (kind == "running" and node.has(PodPending)):
        duration = max(run.duration, time.time() - node.recording.started_at)  # nothing is written meanwhile
        return duration, f"Queued for {format_duration(duration)}"
    opening = _OPENINGS.get(kind, "Killed after {}" if kind in _KILLS else "Failed after {}")
    if kind == "oom_kill" and (kill := fatal_kill(node)):
        # The timeline marks the kill, and the rest of the job may take long to end.
        killed = run.duration - (
            max(run.offset(it) + it.end for it in run.nodes) - run.offset(node) - kill.time
        )
        if run.duration - killed >= thresholds.SLOW_END_SECONDS and format_duration(
            killed
        ) != format_duration(run.duration):
            opening = f"Killed after {format_duration(killed)}, and over after {{}}"
    return run.duration, opening.format(format_duration(run.duration))


def _details(verdict: Verdict, run: RunModel, outcomes: list[Outcome]) -> _Details:
    """Adds every node's findings, lines and suggestions. The first outcome speaks for the run."""
    first, told, gaps = outcomes[0], [], []
    culprits, cause = [], first.cause
    located = list(filter(None, (rule(run) for rule in findings.RUN_RULES)))
    by_node: list[Located] = []
    gpu_holders: list[GpuLine] = []
    gpu_culprits: list[GpuLine] = []
    requests = slurm_suggestions.Requests()
    for outcome in outcomes:
        node = outcome.node
        observed = [it for rule in findings.RULES if (it := rule(node, run, outcome.cause))]
        kinds = [observation.kind for observation in observed]
        peak = heap.at_peak(node)
        blamed = blame(node, outcome.cause, kinds) if peak.entries else None
        about_memory = [observation for observation in observed if observation.kind in _ABOUT_MEMORY]
        if outcome is first and peak.entries:
            holders = [line_of(line, node.name) for line in peak.lines[:_MAX_LINES]]
            verdict = replace(verdict, holders=holders, unexplained=peak.unexplained)
        if outcome is first and cause.kind == "oom_kill":
            cause, covered = oom_kill.in_full(node, about_memory, blamed)
            told = [_finding(observation, node, run) for observation in covered]
        elif about_memory:
            chosen = about_memory[0]
            observed[observed.index(chosen)] = replace(chosen, facts=chosen.facts | blame_facts(blamed))
        by_node += [(node, observation) for observation in observed]
        culprits += [line_of(line, node.name) for line in blamed.culprits[:_MAX_LINES]] if blamed else []
        held, to_blame = _gpu_lines(node, outcome.cause)
        gpu_holders += held if outcome is first or not gpu_holders else []
        gpu_culprits += to_blame
        if outcome is first and cause.gpu_failure:
            kind = _TOLD_WITH_A_GPU_FAILURE.get(cause.gpu_failure.reason)
            told = [_finding(it, node, run) for it in observed if it.kind == kind]
        requests.add(node, suggest(node, outcome.cause, kinds))
        gaps += gaps_in(node, run)
        node.drop_caches()
    found = [_finding(it, node, run) for node, it in stalls.joined(run, [*by_node, *located])]
    if cause.kind == "collective_error" and cause.origin:
        told = [
            it for it in found if it.kind == "stalled" and len(it.episodes) == 1 and it.origin == cause.origin
        ]
    if cause.kind == "hang":
        told = [it for it in found if it.kind == "stalled"]
    gaps = list(dict.fromkeys(gaps))
    suggested = requests.for_every_node()
    unseen = [gap.text for gap in gaps]
    verdict = replace(verdict, findings=found, culprits=culprits, suggested=suggested, unseen=unseen)
    verdict = replace(verdict, gpu_holders=gpu_holders, gpu_culprits=gpu_culprits)
    return _Details(_with_time(verdict, run), cause, told, gaps)


def _gpu_lines(node: NodeModel, cause: Cause) -> tuple[list[GpuLine], list[GpuLine]]:
    """The holders, at the allocation that failed or else at the peak, and the culprits."""
    failure, growth = cause.gpu_failure, gpu_memory.growth_of(node, cause)
    profiles = [failure.profile] if failure else gpu_profiles.at_peak(node)
    held = [(line, profile.device) for profile in profiles for line in profile.lines]
    held.sort(key=lambda pair: -pair[0].amount)
    if failure:
        blamed = [(line, failure.profile.device) for line in failure.culprits]
    else:
        blamed = [(line, growth.gpu) for line in growth.lines] if growth else []
    holders, culprits = (
        [gpu_line_of(line, node.name, gpus.number(node, key or 0)) for line, key in lines[:_MAX_LINES]]
        for lines in (held, blamed)
    )
    return holders, culprits


def _with_time(verdict: Verdict, run: RunModel) -> Verdict:
    spots = [
        Hotspot(
            **vars(place_of_time(it.time.largest)),
            seconds=round(it.seconds, 3),
            share=round(it.share, 4),
            waits_for_gpu=it.waits_for_gpu,
        )
        for it in hotspots(run)[:_MAX_LINES]
    ]
    steps = progress(run)
    pace = (
        Progress(steps.steps, round(steps.seconds_per_step, _STEP_DECIMALS), steps.source) if steps else None
    )
    return replace(verdict, hotspots=spots, progress=pace)


def _finding(observation: Observation, node: NodeModel, run: RunModel) -> Finding:
    it, offset = observation, run.offset(node)
    start, end = (
        (round(it.episode.start + offset, 3), round(it.episode.end + offset, 3))
        if it.episode
        else (None, None)
    )
    episodes = it.episodes or filter(None, [it.episode])
    periods = [Period(round(each.start + offset, 3), round(each.end + offset, 3)) for each in episodes]
    return Finding(
        it.kind, it.summary, it.facts, it.advice, node.name, it.possible, start, end, it.origin, periods
    )


def _with_facts(verdict: Verdict, change: Callable[[Facts], Facts]) -> Verdict:
    changed = [replace(finding, evidence=change(finding.evidence)) for finding in verdict.findings]
    return replace(verdict, evidence=change(verdict.evidence), findings=changed)


def _without_quotes(facts: Facts) -> Facts:
    return {label: text for label, text in facts.items() if not isinstance(text, Quote)}


def _as_plain_text(facts: Facts) -> Facts:
    return {label: str(text) for label, text in facts.items()}


def _peak(node: NodeModel) -> Peak:
    kill = fatal_kill(node) if node.status != 0 else None
    memory = max(node.sampled_peak, kill.final_size if kill else 0) or None
    limit = node.last_sample.row(Cgroup).memory_max or node.cgroup_at_exit.memory_max
    return Peak(memory, limit, node.peaks.shm_used, node.peaks.gpu_memory)
