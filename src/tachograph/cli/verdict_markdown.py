"""A verdict as one short page of Markdown. All that the job could have written stands in code blocks."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from typing import Any

from tachograph import __version__
from tachograph.cli import verdict_text
from tachograph.cli.terminal import printable
from tachograph.diagnosis.diagnose import Diagnosis
from tachograph.diagnosis.verdict import Line, Place, Provenance, Verdict
from tachograph.record.frames import is_well_known

_MAX_STACKS, _MAX_FRAMES, _MAX_ERROR_LINES, _MAX_LINE_CHARACTERS = 4, 12, 40, 400


def as_markdown(diagnosis: Diagnosis) -> str:
    verdict = diagnosis.verdict
    error = diagnosis.traceback or verdict.error or ""
    parts = {
        "Verdict": verdict_text.laid_out(diagnosis.sections).splitlines(),
        "First error": _ends(error.expandtabs().splitlines(), _MAX_ERROR_LINES),
        "Stacks, innermost call last": list(_stacks(verdict))[:-1],
        "Provenance": _provenance(verdict),
    }
    blocks = [f"## {heading}\n\n{_fenced(lines)}" for heading, lines in parts.items() if lines]
    return "\n\n".join([f"# Tachograph {__version__}: the run's cause is `{verdict.cause}`", *blocks])


def _fenced(lines: list[str]) -> str:
    text = "\n".join(printable(line)[:_MAX_LINE_CHARACTERS] for line in lines)
    fence = "`" * max([3, *(len(it) + 1 for it in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def _ends(lines: list[str], limit: int) -> list[str]:
    half = limit // 2
    return lines if len(lines) <= limit else [*lines[:half], f"… {len(lines) - limit} more", *lines[-half:]]


def _stacks(verdict: Verdict) -> Iterator[str]:
    wanted: list[tuple[str, Place | Line | None]] = [
        ("Where the trouble began", verdict.origin),
        *(("What allocated the GPU memory", it) for it in verdict.gpu_culprits[:1]),
        *(("What allocated the memory", it) for it in verdict.culprits[:1]),
        *((f"What the finding {it.kind} blames", it.origin) for it in verdict.findings),
    ]
    shown: list[list[dict[str, Any]]] = []
    for label, place in wanted:
        if place and place.stack and place.stack not in shown and len(shown) < _MAX_STACKS:
            shown.append(place.stack)
            rank = getattr(place, "rank", None)
            yield f"{label}, on {place.node}" + ("" if rank is None else f", in rank {rank}")
            yield from _frames(place.stack)
            yield ""


def _frames(stack: list[dict[str, Any]]) -> Iterator[str]:
    """The innermost, and beyond those the user's own."""
    kept = [it for depth, it in enumerate(stack) if depth < _MAX_FRAMES // 2 or it["own"]][:_MAX_FRAMES]
    if len(kept) < len(stack):
        yield f"  ({len(stack) - len(kept)} frames are left out)"
    for frame in reversed(kept):
        yield f"  {frame['file']}:{frame['line']} in {frame['function']}"
        if frame["source"]:
            yield f"    {frame['source']}"


def _provenance(verdict: Verdict) -> list[str]:
    it: Provenance = verdict.provenance
    packages = {name: version for name, version in (it.packages or {}).items() if is_well_known(name)}
    others = len(it.packages or {}) - len(packages)
    rows = {
        "run": [f"{verdict.name} ({verdict.run})"],
        "command": [shlex.join(it.command or [])],
        "folder": [it.workdir],
        "user": [it.user],
        "commit": [it.commit and it.commit + (", with edits" if it.dirty else "")],
        "python": [it.python],
        "packages": [*map("==".join, packages.items()), others and f"{others} others, which --json lists"],
        "variables": _pairs(it.env),
        "driver": [it.driver],
        "machine": [", ".join(_pairs(it.machine))],
        "scheduler": [", ".join(_pairs(it.scheduler))],
    }
    return [
        f"{'' if index else label:<10} {value}"
        for label, values in rows.items()
        for index, value in enumerate(filter(None, values))  # type: ignore[call-overload]
    ]


def _pairs(named: Any) -> list[str]:
    return [f"{name}={value}" for name, value in (named or {}).items() if value is not None]
