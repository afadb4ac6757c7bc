"""A verdict as people and scripts read it."""

from __future__ import annotations

import json
import textwrap
from dataclasses import asdict

from tachograph.diagnosis.verdict import Facts, Finding, Verdict
from tachograph.units import format_size, size_flag

_WIDTH = 110
_LABEL_WIDTH = 9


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
    others = []
    for finding in verdict.findings:
        if _explains_cause(finding, verdict):
            facts = facts | finding.evidence | facts
        else:
            others.append(finding)
    if "source" in facts:
        facts["source"] = facts.pop("source")
    if verdict.cause != "oom_kill" and (peak := _peak(verdict)):
        facts["peak"] = peak
    lines = [verdict.summary, *_rows(facts | {"next": verdict.advice or ""})]
    for finding in others:
        where = f" (on {finding.node})" if finding.node != verdict.node else ""
        lines += [finding.summary + where, *_rows(finding.evidence | {"next": finding.advice})]
    closing = {
        "ask for": _flags(verdict),
        "unseen": "; ".join(verdict.unseen),
        "more": f"tacho logs {verdict.name}",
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
    return [
        line
        for label, text in facts.items()
        for line in textwrap.wrap(
            text,
            _WIDTH,
            initial_indent=f"  {'GPU' if label == 'gpu' else label.capitalize():<{_LABEL_WIDTH}}",
            subsequent_indent=" " * (2 + _LABEL_WIDTH),
            break_long_words=False,
            break_on_hyphens=False,
        )
    ]


def _peak(verdict: Verdict) -> str:
    peak = verdict.peak
    parts = []
    if peak.memory:
        limit = f" of {format_size(peak.memory_limit)}" if peak.memory_limit else ""
        parts.append(f"memory {format_size(peak.memory)}{limit}")
    if peak.gpu_memory:
        parts.append(f"GPU memory {format_size(peak.gpu_memory)}")
    return ", ".join(parts)


def _flags(verdict: Verdict) -> str:
    """After a failure, only what it lacked: a run cut short does not show its other needs."""
    wanted, kinds = verdict.suggested, {verdict.cause, *(finding.kind for finding in verdict.findings)}
    flags = [
        (wanted.memory and f"--memory {size_flag(wanted.memory)}", {"ok", "oom_kill", "child_oom_kill"}),
        (wanted.cpus and f"--cpus {wanted.cpus:g}", {"ok", "cpu_throttled"}),
        (wanted.shm and f"--shm {size_flag(wanted.shm)}", {"ok", "shm_full"}),
    ]
    return " ".join(flag for flag, occasions in flags if flag and occasions & kinds)
