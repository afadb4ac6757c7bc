"""Asks the rules about every node, and puts their answers together."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import astuple, dataclass, replace
from typing import NamedTuple

from tachograph.analysis.kills import fatal_kill
from tachograph.analysis.node import NodeModel
from tachograph.analysis.output.messages import Quote
from tachograph.analysis.profile import heap
from tachograph.analysis.run import RunModel
from tachograph.analysis.series import highest
from tachograph.common.units import format_duration
from tachograph.diagnosis import causes, findings
from tachograph.diagnosis.blame import blame
from tachograph.diagnosis.blame_facts import blame_facts
from tachograph.diagnosis.causes import oom_kill
from tachograph.diagnosis.first_failure import Outcome, failure_facts, in_order_of_blame
from tachograph.diagnosis.rules import Cause, CauseKind, FindingKind, Observation
from tachograph.diagnosis.sections import Section, sections_of
from tachograph.diagnosis.suggestions import suggest
from tachograph.diagnosis.unseen import Gap, gaps_in
from tachograph.diagnosis.verdict import Facts, Finding, Peak, Suggested, Verdict, Victim, line_of
from tachograph.record.events import PodPending
from tachograph.record.run import Recording, StoredRun
from tachograph.record.tables import Cgroup

_MAX_LINES = 10  # of holders, and of each node's culprits
_OPENINGS: dict[CauseKind, str] = {
    "running": "Running for {}",
    "ok": "Finished in {}",
    "start_failed": "Did not start",
    "stopped": "Stopped after {}",
    "lost": "Recorded for {}",
    "crash": "Crashed after {}",
}
_KILLS: tuple[CauseKind, ...] = ("evicted", "gpu_share_exceeded", "oom_kill", "signal", "time_limit")
_ABOUT_MEMORY: tuple[FindingKind, ...] = (
    "memory_growth",
    "cow_growth",
    "allocator_retention",
    "child_oom_kill",
)


@dataclass(frozen=True)
class Diagnosis:
    """A verdict, with what a view needs to lay it out and its JSON does not hold."""

    verdict: Verdict
    sections: list[Section]
    gaps: list[Gap]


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
    outcomes = [Outcome(node, _cause(node, model)) for node in model.nodes]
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
        exit_code=None if cause.kind == "running" else node.exit_code,
        duration=round(duration, 3),
        summary=f"{opening}: {cause.reason.removesuffix('.')}." if has_reason else f"{opening}.",
        victim=Victim(node.name, cause.victim.pid, cause.victim.name) if cause.victim else None,
        killer=cause.killer,
        rank=None if cause.kind in ("ok", "running") else first.rank,
        peak=Peak(*map(highest, zip(*(astuple(_peak(each)) for each in model.nodes)))),
    )
    among_nodes = failure_facts(model, ordered, with_quotes)
    details = _Details(verdict, cause, [], [])
    if not brief:
        details = _details(verdict, model, [first, *(it for it in outcomes if it is not first)])
    verdict = replace(
        details.verdict, evidence=among_nodes | details.cause.facts, advice=details.cause.advice
    )
    if not with_quotes:
        verdict = _with_facts(verdict, _without_quotes)
    sections = sections_of(verdict, details.told_with_cause)
    return Diagnosis(_with_facts(verdict, _as_plain_text), sections, details.gaps)


def _cause(node: NodeModel, run: RunModel) -> Cause:
    return next(cause for rule in causes.RULES if (cause := rule(node, run)))


def _duration_and_opening(run: RunModel, outcome: Outcome) -> tuple[float, str]:
    node, kind = outcome.node, outcome.cause.kind
    if node.is_queued_for_gpus or (kind == "running" and node.has(PodPending)):
        duration = max(run.duration, time.time() - node.recording.started_at)  # nothing is written meanwhile
        return duration, f"Queued for {format_duration(duration)}"
    opening = _OPENINGS.get(kind, "Killed after {}" if kind in _KILLS else "Failed after {}")
    return run.duration, opening.format(format_duration(run.duration))


def _details(verdict: Verdict, run: RunModel, outcomes: list[Outcome]) -> _Details:
    """Adds every node's findings, lines and suggestions. The first outcome speaks for the run."""
    first, told, gaps = outcomes[0], [], []
    found, culprits, suggestions, cause = [], [], [], first.cause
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
        found += [_finding(observation, node, run) for observation in observed]
        culprits += [line_of(line, node.name) for line in blamed.culprits[:_MAX_LINES]] if blamed else []
        suggestions.append(astuple(suggest(node, outcome.cause, kinds)))
        gaps += gaps_in(node)
        node.drop_caches()
    gaps = list(dict.fromkeys(gaps))
    suggested = Suggested(*map(highest, zip(*suggestions)))
    unseen = [gap.text for gap in gaps]
    verdict = replace(verdict, findings=found, culprits=culprits, suggested=suggested, unseen=unseen)
    return _Details(verdict, cause, told, gaps)


def _finding(observation: Observation, node: NodeModel, run: RunModel) -> Finding:
    it, offset = observation, run.offset(node)
    times = (round(it.episode.start + offset, 3), round(it.episode.end + offset, 3)) if it.episode else ()
    return Finding(it.kind, it.summary, it.facts, it.advice, node.name, it.possible, *times)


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
