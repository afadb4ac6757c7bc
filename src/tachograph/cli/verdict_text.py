"""A verdict as people and scripts read it."""

from __future__ import annotations

import json
import shlex
import textwrap
from dataclasses import asdict
from itertools import chain, repeat

from tachograph.diagnosis import unseen
from tachograph.diagnosis.diagnose import Diagnosis
from tachograph.diagnosis.sections import FactRow, peak_text
from tachograph.diagnosis.verdict import Verdict
from tachograph.record.events import GPUS_SUBJECT

_WIDTH = 100
_LABEL_WIDTH = 8


def as_json(verdict: Verdict) -> str:
    return json.dumps(asdict(verdict), indent=2)


def after_run(diagnosis: Diagnosis) -> str:
    """What `tacho run` prints at the end: one line where there is nothing to explain."""
    verdict = diagnosis.verdict
    if verdict.cause in ("ok", "stopped") and not verdict.findings:
        absent = [f"Not recorded: {gap.text}." for gap in diagnosis.gaps if gap.subject == GPUS_SUBJECT]
        peak = peak_text(verdict)
        parts = [verdict.summary, peak and f"Peak {peak}.", *absent]
        return printable(f"tacho: {verdict.name}: {' '.join(filter(None, parts))}")
    return "\n" + in_full(diagnosis)


def in_full(diagnosis: Diagnosis, reference: str | None = None) -> str:
    """The whole verdict. `reference` is how the user found the run, since its name may mean a later one."""
    lines = []
    for section in diagnosis.sections:
        if section.heading:
            lines.append(section.heading)
        lines += [line for row in section.rows for line in _lines(row)]
    return "\n".join(map(printable, lines + _lines(_more(diagnosis, reference))))


def printable(text: str) -> str:
    """The text with control characters escaped, since a job's own text must not steer a terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _lines(row: FactRow) -> list[str]:
    lines = [
        line
        for paragraph in ([*row.paragraphs, f"  {row.source}"] if row.source else row.paragraphs)
        for line in textwrap.wrap(paragraph, _WIDTH, break_long_words=False, break_on_hyphens=False)
    ]
    return [f"  {label:<{_LABEL_WIDTH}} {line}" for label, line in zip(chain([row.label], repeat("")), lines)]


def _more(diagnosis: Diagnosis, reference: str | None) -> FactRow:
    commands = ["ui"]
    if all(gap.subject != unseen.OUTPUT for gap in diagnosis.gaps):
        commands.append("logs")
    if diagnosis.verdict.culprits:
        commands.append("profile")
    run = shlex.quote(reference or diagnosis.verdict.name)
    return FactRow("More", ["; ".join(f"tacho {command} {run}" for command in commands)])
