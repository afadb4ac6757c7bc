"""A verdict in the order in which people read it, for the terminal and the dashboard alike."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import Enum

from tachograph.analysis import thresholds
from tachograph.common.units import MIB, format_short_duration, format_size, size_flag
from tachograph.diagnosis.rules import Supporting, WithSource
from tachograph.diagnosis.slurm_suggestions import slurm_flags
from tachograph.diagnosis.verdict import NO_FAILURE, Facts, Finding, Verdict
from tachograph.diagnosis.wording import place
from tachograph.record.frames import Frame, is_importing

_ACRONYMS = {"gpu": "GPU"}
_MIN_HOLDER_BYTES = 64 * MIB  # less is what any Python holds
_WITHOUT_ANOTHER_REASON = *NO_FAILURE, "signal", "lost", "evicted"
_REFUSED = re.compile(r"\b_?(?:Array)?MemoryError|bad_alloc|allocate memory")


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


def sections_of(verdict: Verdict, told_with_cause: list[Finding], for_slurm: bool = False) -> list[Section]:
    """The cause, each finding that it has not already told, and what to ask for next time."""
    facts = dict(verdict.evidence)
    if verdict.cause != "oom_kill" and (peak := peak_text(verdict)):
        facts["peak"] = peak + _largest_holder(verdict)
    if verdict.cause in NO_FAILURE and not verdict.findings:
        facts |= {"steps": _steps_text(verdict), "time": time_text(verdict)}
    sections = [_section(verdict.summary, facts, verdict.advice)]
    for finding in sorted(verdict.findings, key=lambda finding: finding.kind != "child_oom_kill"):
        if finding not in told_with_cause:
            where = f" (on {finding.node})" if finding.node != verdict.node else ""
            sections.append(_section(finding.summary + where, finding.evidence, finding.advice))
    earlier = (f"Attempt {it.attempt} ({it.run}): {it.summary}" for it in verdict.earlier_attempts)
    last = {
        "earlier": "\n".join(earlier),
        "ask for": _flags(verdict, for_slurm),
        "unseen": "; ".join(verdict.unseen),
    }
    return [*sections, _section("", last)]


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


def time_text(verdict: Verdict, is_brief: bool = False) -> str:
    """Where most of it went, if one line stands out."""
    spot = verdict.hotspots[0] if verdict.hotspots else None
    if (
        not spot
        or spot.share < thresholds.NOTABLE_HOTSPOT_SHARE
        or verdict.duration < thresholds.NOTABLE_RUN_SECONDS
    ):
        return ""
    where = place(Frame(spot.file or "", spot.line, spot.function or ""), is_brief=is_brief)
    verb = "it waited for the GPU at" if spot.waits_for_gpu else "went to"
    return f"{spot.share:.0%} of the time {verb} {where}"


def _steps_text(verdict: Verdict) -> str:
    if not verdict.progress:
        return ""
    steps, each = verdict.progress.steps, format_short_duration(verdict.progress.seconds_per_step)
    return f"{steps:,} were seen, typically of {each}" if steps else f"About {each} each"


def _largest_holder(verdict: Verdict) -> str:
    """Every job pays for its imports, so those are not worth a line."""
    held = (line for line in verdict.holders if not is_importing(tuple(Frame(**it) for it in line.stack)))
    line = next(held, None)
    if (
        verdict.unexplained is None
        or not line
        or line.bytes < _MIN_HOLDER_BYTES
        or not _memory_may_matter(verdict)
    ):
        return ""
    frame = Frame(line.file, line.line, line.function) if line.file and line.function else None
    return (
        f"\n{format_size(line.bytes)} of it was allocated {'at' if frame else 'by'} "
        f"{place(frame, line.library)}, and {format_size(verdict.unexplained)} is unexplained"
    )


def _memory_may_matter(verdict: Verdict) -> bool:
    """Not where the job failed for another reason that is known, and had memory to spare."""
    used, limit = verdict.peak.memory, verdict.peak.memory_limit
    is_tight = bool(used and limit and used >= thresholds.NEAR_LIMIT_SHARE * limit)
    return is_tight or verdict.cause in _WITHOUT_ANOTHER_REASON or bool(_REFUSED.search(verdict.error or ""))


def _flags(verdict: Verdict, for_slurm: bool) -> str:
    """After a failure, only what it lacked: a run cut short does not show its other needs."""
    wanted, kinds = verdict.suggested, {verdict.cause, *(finding.kind for finding in verdict.findings)}
    if "child_oom_kill" in kinds:
        kinds.discard("ok")
    flags = [
        (wanted.memory and f"--memory {size_flag(wanted.memory)}", {"ok", "oom_kill", "child_oom_kill"}),
        (wanted.cpus and f"--cpus {wanted.cpus:g}", {"ok", "cpu_throttled"}),
        (wanted.shm and f"--shm {size_flag(wanted.shm)}", {"ok", "shm_full"}),
    ]
    if for_slurm:  # which has no flag for /dev/shm
        flags = [(flag, occasions) for flag, (_, occasions) in zip(slurm_flags(wanted), flags)]
    return " ".join(flag for flag, occasions in flags if flag and occasions & kinds)
