"""Puts the rules' answers together."""

from __future__ import annotations

import time
from dataclasses import replace

from tachograph.common.units import format_duration
from tachograph.diagnosis import causes, findings, gpus
from tachograph.diagnosis.blame import blame
from tachograph.diagnosis.evidence import Evidence
from tachograph.diagnosis.findings.memory_growth import ended_by_a_spike
from tachograph.diagnosis.kills import fatal_kill, kernel_kills
from tachograph.diagnosis.nodes import Node, describe_failure, in_order_of_blame
from tachograph.diagnosis.suggest import suggest
from tachograph.diagnosis.verdict import WATCHED_OUTPUT, Cause, Facts, Finding, Peak, Suggested, Verdict
from tachograph.record.run import Recording, StoredRun
from tachograph.record.tables import Cgroup

_OPENINGS = {
    "running": "Running for {}",
    "ok": "Finished in {}",
    "start_failed": "Did not start",
    "stopped": "Stopped after {}",
    "lost": "Recorded for {}",
    "crash": "Crashed after {}",
    **dict.fromkeys(("evicted", "gpu_share_exceeded", "oom_kill", "signal", "time_limit"), "Killed after {}"),
}
_ABOUT_MEMORY = ("memory_growth", "cow_growth", "allocator_retention", "child_oom_kill")


def diagnose(run: StoredRun, recordings: list[Recording], brief: bool = False) -> Verdict:
    """`brief` leaves out findings and suggestions, and so reads little of a healthy run."""
    if not recordings and run.is_starting:
        return Verdict(run.id, run.name, None, "running", None, 0, "Starting: nothing is recorded yet.")
    if not recordings:
        return Verdict(run.id, run.name, None, "lost", None, 0, "Nothing was recorded.")
    nodes = [Node(evidence, _cause(evidence)) for evidence in map(Evidence, recordings)]
    ordered = in_order_of_blame(nodes)
    evidence, cause = speaker = ordered[0]
    duration = max(
        node.evidence.recording.started_at - recordings[0].started_at + node.evidence.end for node in nodes
    ) - min(gpus.seconds_queued(node.evidence) for node in nodes)
    facts = describe_failure(ordered) | cause.evidence
    opening = _OPENINGS.get(cause.kind, "Failed after {}").format(format_duration(duration))
    if gpus.is_queued(evidence) or (cause.kind == "running" and evidence.events("pending")):
        duration = max(duration, time.time() - evidence.recording.started_at)  # nothing is written meanwhile
        opening = f"Queued for {format_duration(duration)}"
    verdict = Verdict(
        run=run.id,
        name=run.name,
        node=evidence.node,
        cause=cause.kind,
        exit_code=None if cause.kind == "running" else evidence.exit_code,
        duration=round(duration, 3),
        summary=(f"{opening}: {cause.reason}" if cause.reason else opening).removesuffix(".") + ".",
        evidence=facts,
        advice=cause.advice,
        victim=cause.victim,
        killer=cause.killer,
        rank=None if cause.kind in ("ok", "running") else speaker.rank,
        peak=Peak(*map(_highest, zip(*(_peak(node.evidence) for node in nodes)))),
    )
    return verdict if brief else _with_details(verdict, speaker, nodes)


def _cause(evidence: Evidence) -> Cause:
    return next(cause for rule in causes.RULES if (cause := rule(evidence)))


def _with_details(verdict: Verdict, speaker: Node, nodes: list[Node]) -> Verdict:
    found: list[Finding] = []
    unseen: list[str] = []
    suggestions, blames = [], []
    for node in sorted(nodes, key=lambda node: node is not speaker):
        evidence, cause = node
        own = [finding for rule in findings.RULES if (finding := rule(evidence, cause))]
        suggestions.append(vars(suggest(evidence, cause, own)).values())
        blames.append(blame(evidence, cause, own))
        about_memory = [finding for finding in own if finding.kind in _ABOUT_MEMORY]
        if node is speaker and cause.kind == "oom_kill":
            reasons = [] if ended_by_a_spike(evidence) else about_memory
            verdict = _with_reason_for_kill(verdict, reasons, blames[-1].facts)
        elif about_memory:
            told = about_memory[0]
            own[own.index(told)] = replace(told, evidence=told.evidence | blames[-1].facts)
        offset = evidence.recording.started_at - nodes[0].evidence.recording.started_at
        found += [_later(finding, offset) for finding in own]
        unseen += _unseen(evidence)
        evidence.forget_samples()
    return replace(
        verdict,
        findings=found,
        holders=blames[0].holders,
        unexplained=blames[0].unexplained,
        culprits=[line for each in blames for line in each.culprits],
        suggested=Suggested(*map(_highest, zip(*suggestions))),
        unseen=list(dict.fromkeys(unseen)),
    )


def _later(finding: Finding, seconds: float) -> Finding:
    """Rules count from their own recorder's start."""
    if finding.start is None or finding.end is None:
        return finding
    return replace(finding, start=round(finding.start + seconds, 3), end=round(finding.end + seconds, 3))


def _with_reason_for_kill(verdict: Verdict, about_memory: list[Finding], lines: Facts) -> Verdict:
    reasons = {finding.kind: finding for finding in about_memory if finding.kind != "child_oom_kill"}
    # Growth that the allocator's keeping explains is no leak.
    reason = reasons.get("allocator_retention") if "line" not in lines else None
    reason = reason or reasons.get("memory_growth") or reasons.get("cow_growth")
    facts = dict(verdict.evidence)
    if "cow_growth" in reasons:  # copies show only at each sweep, and so look sudden
        facts.pop("spike", None)
    source = {"source": facts.pop("source")} if "source" in facts else {}
    facts |= (reason.evidence if reason else {}) | lines | source
    return replace(verdict, evidence=facts, advice=reason.advice if reason else verdict.advice)


def _peak(evidence: Evidence) -> tuple[int | None, ...]:
    peaks, kill = evidence.peaks, fatal_kill(evidence) if evidence.status != 0 else None
    memory = _highest((peaks.job_memory or None, kill.final_size or None if kill else None))
    at_exit = (evidence.ending or {}).get("cgroup", {})
    limit = evidence.last_sample.row(Cgroup).memory_max or at_exit.get("memory_max")
    return memory, limit, peaks.shm_used, peaks.gpu_memory


def _highest(values: tuple[int | None, ...]) -> int | None:
    return max((value for value in values if value is not None), default=None)


def _unseen(evidence: Evidence) -> list[str]:
    gaps = [f"{event['subject']} ({event['reason']})" for event in evidence.events("blind")]
    gaps += [f"part of the heap (pid {note['pid']}: {note['text']})" for note in evidence.events("heap_note")]
    has_no_sampler = any(warning["topic"] == "sampler" for warning in evidence.events("warning"))
    unsampled = evidence.end - evidence.last_sample.time if evidence.top else 0
    if evidence.metadata["watching"]:
        gaps.append(WATCHED_OUTPUT)
    if not evidence.metadata["record"]:
        gaps.append("anything but the output and the exit status (--no-record)")
    elif has_no_sampler or (not evidence.is_running and unsampled > 2 + 2 * evidence.metadata["interval"]):
        gaps.append(f"anything after {format_duration(evidence.last_sample.time)} (sampling had ended)")
    if any(not kill.is_job and not kill.is_logged for kill in kernel_kills(evidence)):
        gaps.append(
            "whose process an OOM kill in the job's cgroup ended (nothing shows that it was the job's)"
        )
    return gaps
