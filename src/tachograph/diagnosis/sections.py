"""A verdict in the order in which people read it, for the terminal and the dashboard alike."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from tachograph.common.units import MIB, format_size, size_flag
from tachograph.diagnosis.rules import Supporting, WithSource
from tachograph.diagnosis.verdict import Facts, Finding, Verdict
from tachograph.diagnosis.wording import place
from tachograph.record.frames import Frame

_ACRONYMS = {"gpu": "GPU"}
_MIN_HOLDER_BYTES = 64 * MIB  # less is what any Python holds


class Role(str, Enum):
    """How much a row matters."""

    MAIN = "main"
    SUPPORTING = "supporting"
    ADVICE = "advice"


@dataclass(frozen=True)
class FactRow:
    """One labelled row of a verdict."""

    label: str
    paragraphs: list[str]
    source: str | None = None  # a line of the job's code, to show below them
    role: Role = Role.MAIN


@dataclass(frozen=True)
class Section:
    """A heading and its rows."""

    heading: str  # empty for the last, which is about the whole run
    rows: list[FactRow]


def sections_of(verdict: Verdict, told_with_cause: list[Finding]) -> list[Section]:
    """The cause, each finding that it has not already told, and what to ask for next time."""
    facts = dict(verdict.evidence)
    if verdict.cause != "oom_kill" and (peak := peak_text(verdict)):
        facts["peak"] = peak + _largest_holder(verdict)
    sections = [_section(verdict.summary, facts, verdict.advice)]
    for finding in sorted(verdict.findings, key=lambda finding: finding.kind != "child_oom_kill"):
        if finding not in told_with_cause:
            where = f" (on {finding.node})" if finding.node != verdict.node else ""
            sections.append(_section(finding.summary + where, finding.evidence, finding.advice))
    return [*sections, _section("", {"ask for": _flags(verdict), "unseen": "; ".join(verdict.unseen)})]


def _section(heading: str, facts: Facts, advice: str | None = None) -> Section:
    rows = [_row(_ACRONYMS.get(label, label.capitalize()), text) for label, text in facts.items() if text]
    if advice:
        rows.append(FactRow("Next", advice.split("\n"), role=Role.ADVICE))
    return Section(heading, rows)


def _row(label: str, text: str) -> FactRow:
    paragraphs = text.split("\n")
    source = paragraphs.pop().strip() if isinstance(text, WithSource) else None
    return FactRow(label, paragraphs, source, Role.SUPPORTING if isinstance(text, Supporting) else Role.MAIN)


def peak_text(verdict: Verdict) -> str:
    peak = verdict.peak
    parts = []
    if peak.memory:
        limit = f" of {format_size(peak.memory_limit)}" if peak.memory_limit else ""
        parts.append(f"memory {format_size(peak.memory)}{limit}")
    if peak.gpu_memory:
        parts.append(f"GPU memory {format_size(peak.gpu_memory)}")
    return ", ".join(parts)


def _largest_holder(verdict: Verdict) -> str:
    if verdict.unexplained is None or not verdict.holders or verdict.holders[0].bytes < _MIN_HOLDER_BYTES:
        return ""
    line = verdict.holders[0]
    frame = Frame(line.file, line.line, line.function) if line.file and line.function else None
    return (
        f"\n{format_size(line.bytes)} of it was allocated {'at' if frame else 'by'} "
        f"{place(frame, line.library)}, and {format_size(verdict.unexplained)} is unexplained"
    )


def _flags(verdict: Verdict) -> str:
    """After a failure, only what it lacked: a run cut short does not show its other needs."""
    wanted, kinds = verdict.suggested, {verdict.cause, *(finding.kind for finding in verdict.findings)}
    if "child_oom_kill" in kinds:
        kinds.discard("ok")
    flags = [
        (wanted.memory and f"--memory {size_flag(wanted.memory)}", {"ok", "oom_kill", "child_oom_kill"}),
        (wanted.cpus and f"--cpus {wanted.cpus:g}", {"ok", "cpu_throttled"}),
        (wanted.shm and f"--shm {size_flag(wanted.shm)}", {"ok", "shm_full"}),
    ]
    return " ".join(flag for flag, occasions in flags if flag and occasions & kinds)
