"""A verdict as people and scripts read it."""

from __future__ import annotations

import json
import shlex
import textwrap
from dataclasses import asdict
from itertools import chain, repeat

from tachograph.diagnosis.sections import peak_text, sections_of
from tachograph.diagnosis.verdict import WATCHED_OUTPUT, Facts, Verdict

_WIDTH = 100
_LABEL_WIDTH = 8


def as_json(verdict: Verdict) -> str:
    return json.dumps(asdict(verdict), indent=2)


def after_run(verdict: Verdict) -> str:
    """One line where there is nothing to explain."""
    if verdict.cause in ("ok", "stopped") and not verdict.findings:
        absent = [gap for gap in verdict.unseen if gap.startswith("GPUs (")]
        peak = peak_text(verdict)
        parts = [verdict.summary, peak and f"Peak {peak}.", *(f"Not recorded: {gap}." for gap in absent)]
        return printable(f"tacho: {verdict.name}: {' '.join(filter(None, parts))}")
    return "\n" + in_full(verdict)


def in_full(verdict: Verdict, reference: str | None = None) -> str:
    """`reference` is how the user found the run, since its name may mean a later one."""
    *sections, closing = sections_of(verdict)
    lines = [line for section in sections for line in (section.heading, *_rows(section.facts))]
    return "\n".join(map(printable, lines + _rows(closing.facts | {"more": _more(verdict, reference)})))


def printable(text: str) -> str:
    """A job chooses its own names and messages, and they must not steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _rows(facts: Facts) -> list[str]:
    rows = []
    for label, text in facts.items():
        lines = [
            line
            for paragraph in text.split("\n")
            for line in textwrap.wrap(paragraph, _WIDTH, break_long_words=False, break_on_hyphens=False)
        ]
        heads = chain(["GPU" if label == "gpu" else label.capitalize()], repeat(""))
        rows += [f"  {head:<{_LABEL_WIDTH}} {line}" for head, line in zip(heads, lines)]
    return rows


def _more(verdict: Verdict, reference: str | None) -> str:
    commands = ["logs"] * (WATCHED_OUTPUT not in verdict.unseen) + ["profile"] * bool(verdict.culprits)
    return "; ".join(
        f"tacho {command} {shlex.quote(reference or verdict.name)}" for command in ["ui", *commands]
    )
