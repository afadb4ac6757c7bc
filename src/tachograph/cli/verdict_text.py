"""A verdict as people and scripts read it."""

from __future__ import annotations

import json
import shlex
import textwrap
from dataclasses import asdict
from itertools import chain, repeat

from tachograph.cli.terminal import printable
from tachograph.diagnosis import unseen
from tachograph.diagnosis.diagnose import Diagnosis
from tachograph.diagnosis.sections import FactRow, Section, peak_text, time_text
from tachograph.diagnosis.verdict import ABOUT_TIME, Verdict
from tachograph.record.events import GPUS_SUBJECT

_WIDTH = 100
_LABEL_WIDTH = 8


def as_json(verdict: Verdict) -> str:
    return json.dumps(asdict(verdict), indent=2)


def after_run(diagnosis: Diagnosis, reference: str | None = None) -> str:
    """What `tacho run` prints at the end: one line where there is nothing to explain."""
    verdict = diagnosis.verdict
    if verdict.cause in ("ok", "stopped") and not verdict.findings:
        absent = [f"Not recorded: {gap.text}." for gap in diagnosis.gaps if gap.subject == GPUS_SUBJECT]
        peak, time = peak_text(verdict), time_text(verdict, is_brief=True)
        parts = [verdict.summary, peak and f"Peak {peak}.", time and f"{time}.", *absent]
        return printable(f"tacho: {verdict.name}: {' '.join(filter(None, parts))}")
    return "\n" + in_full(diagnosis, reference)


def in_full(diagnosis: Diagnosis, reference: str | None = None) -> str:
    """The whole verdict. `reference` is how the user found the run, since its name may mean a later one."""
    return laid_out([*diagnosis.sections, Section("", [_more(diagnosis, reference)])])


def laid_out(sections: list[Section]) -> str:
    lines = []
    width = max([_LABEL_WIDTH, *(len(row.label) for section in sections for row in section.rows)])
    for section in sections:
        if section.heading:
            lines.append(section.heading)
        lines += [line for row in section.rows for line in _lines(row, width)]
    return "\n".join(map(printable, lines))


def _lines(row: FactRow, label_width: int) -> list[str]:
    lines = [
        line
        for paragraph in ([*row.paragraphs, f"  {row.source}"] if row.source else row.paragraphs)
        for line in textwrap.wrap(paragraph, _WIDTH, break_long_words=False, break_on_hyphens=False)
    ]
    return [f"  {label:<{label_width}} {line}" for label, line in zip(chain([row.label], repeat("")), lines)]


def _more(diagnosis: Diagnosis, reference: str | None) -> FactRow:
    commands = ["ui"]
    if all(gap.subject != unseen.OUTPUT for gap in diagnosis.gaps):
        commands.append("logs")
    if diagnosis.verdict.culprits:
        commands.append("profile")
    if diagnosis.verdict.gpu_culprits or (
        diagnosis.verdict.gpu_holders and diagnosis.verdict.cause == "cuda_oom"
    ):
        commands.append("profile --gpu")
    kinds = {diagnosis.verdict.cause, *(finding.kind for finding in diagnosis.verdict.findings)}
    if diagnosis.verdict.hotspots and kinds & {"collective_error", "hang", "stalled"}:
        commands.append("stacks")
    elif diagnosis.verdict.hotspots and kinds.intersection(ABOUT_TIME):
        commands.append("profile --time")
    run = shlex.quote(reference or diagnosis.verdict.name)
    return FactRow("More", ["; ".join(f"tacho {command} {run}" for command in commands)])
