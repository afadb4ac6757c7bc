"""A verdict as people and scripts read it."""

from __future__ import annotations

import json
import textwrap
from dataclasses import asdict
from itertools import chain, repeat

from tachograph.diagnosis.lines import place_of
from tachograph.diagnosis.verdict import WATCHED_OUTPUT, Facts, Finding, Verdict
from tachograph.units import MIB, format_size, size_flag

_WIDTH = 100
_LABEL_WIDTH = 9
_WORTH_NAMING = 64 * MIB


def as_json(verdict: Verdict) -> str:
    return json.dumps(asdict(verdict), indent=2)


def after_run(verdict: Verdict) -> str:
    """One line where there is nothing to explain."""
    if verdict.cause in ("ok", "stopped") and not verdict.findings:
        absent = [gap for gap in verdict.unseen if gap.startswith("GPUs (")]
        peak = _peak(verdict)
        parts = [verdict.summary, peak and f"Peak {peak}.", *(f"Not recorded: {gap}." for gap in absent)]
        return printable(f"tacho: {verdict.name}: {' '.join(filter(None, parts))}")
    return "\n" + in_full(verdict)


def in_full(verdict: Verdict) -> str:
    facts = dict(verdict.evidence)
    others = [finding for finding in verdict.findings if not _explains_cause(finding, verdict)]
    if verdict.cause != "oom_kill" and (peak := _peak(verdict)):
        facts["peak"] = peak + _largest_holder(verdict)
    lines = [verdict.summary, *_rows(facts | {"next": verdict.advice or ""})]
    for finding in others:
        where = f" (on {finding.node})" if finding.node != verdict.node else ""
        lines += [finding.summary + where, *_rows(finding.evidence | {"next": finding.advice})]
    closing = {
        "ask for": _flags(verdict),
        "unseen": "; ".join(verdict.unseen),
        "more": _more(verdict),
    }
    return "\n".join(map(printable, [*lines, *_rows(closing)]))


def printable(text: str) -> str:
    """A job chooses its own names and messages, and they must not steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _explains_cause(finding: Finding, verdict: Verdict) -> bool:
    if verdict.cause != "oom_kill" or finding.node != verdict.node:
        return False
    return finding.advice == verdict.advice or finding.evidence.get("victim", "") == verdict.evidence.get(
        "victim"
    )


def _rows(facts: Facts) -> list[str]:
    rows = []
    for label, text in facts.items():
        lines = [
            line
            for paragraph in text.split("\n")
            for line in textwrap.wrap(paragraph, _WIDTH, break_long_words=False, break_on_hyphens=False)
        ]
        heads = chain(["GPU" if label == "gpu" else label.capitalize()], repeat(""))
        rows += [f"  {head:<{_LABEL_WIDTH}}{line}" for head, line in zip(heads, lines)]
    return rows


def _peak(verdict: Verdict) -> str:
    peak = verdict.peak
    parts = []
    if peak.memory:
        limit = f" of {format_size(peak.memory_limit)}" if peak.memory_limit else ""
        parts.append(f"memory {format_size(peak.memory)}{limit}")
    if peak.gpu_memory:
        parts.append(f"GPU memory {format_size(peak.gpu_memory)}")
    return ", ".join(parts)


def _largest_holder(verdict: Verdict) -> str:
    if not verdict.holders or verdict.holders[0].bytes < _WORTH_NAMING:
        return ""
    line = verdict.holders[0]
    return (
        f"\n{format_size(line.bytes)} of it was allocated {'at' if line.file else 'by'} {place_of(line)}, "
        f"and {format_size(verdict.unexplained or 0)} is unexplained"
    )


def _more(verdict: Verdict) -> str:
    commands = ["logs"] * (WATCHED_OUTPUT not in verdict.unseen) + ["profile"] * bool(verdict.culprits)
    return "; ".join(f"tacho {command} {verdict.name}" for command in commands)


def _flags(verdict: Verdict) -> str:
    """After a failure, only what it lacked: a run cut short does not show its other needs."""
    wanted, kinds = verdict.suggested, {verdict.cause, *(finding.kind for finding in verdict.findings)}
    flags = [
        (wanted.memory and f"--memory {size_flag(wanted.memory)}", {"ok", "oom_kill", "child_oom_kill"}),
        (wanted.cpus and f"--cpus {wanted.cpus:g}", {"ok", "cpu_throttled"}),
        (wanted.shm and f"--shm {size_flag(wanted.shm)}", {"ok", "shm_full"}),
    ]
    return " ".join(flag for flag, occasions in flags if flag and occasions & kinds)
