"""A profile as one HTML page, with a flame graph, that loads nothing else."""

from __future__ import annotations

import base64
import hashlib
import html
import json
from importlib import resources
from string import Template

from tachograph.profiling.model import Profile, native_name
from tachograph.profiling.table import place_of
from tachograph.record.heap import Frame, Holding

_MOST_LINES = 25


def as_html(profile: Profile) -> str:
    style, script = _asset("flame.css"), _asset("flame.js")
    # In ASCII and without `<`, nothing that the job named can end the element that holds it.
    data = json.dumps(page_data(profile), separators=(",", ":")).replace("<", "\\u003c")
    return Template(_asset("flame.html")).substitute(
        title=html.escape(_title(profile)),
        policy=f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}",
        style=style,
        script=script,
        data=data,
    )


def page_data(profile: Profile) -> dict[str, object]:
    """What the page's script draws. Stacks list frames by number, outermost first."""
    frames: dict[tuple[Frame, str], int] = {}
    stacks = [
        {
            "process": frames.setdefault(
                (Frame("", None, profile.label(part, held.pid)), "process"), len(frames)
            ),
            "frames": [frames.setdefault(step, len(frames)) for step in _steps(held)],
            "bytes": held.size,
        }
        for part, held in profile.holdings()
    ]
    return {
        "title": _title(profile),
        "summary": profile.summary,
        "remarks": profile.remarks,
        "frames": [
            {
                "file": frame.file,
                "line": frame.line,
                "name": frame.function,
                "source": frame.source,
                "kind": kind,
            }
            for frame, kind in frames
        ],
        "stacks": stacks,
        "lines": [
            {
                "bytes": line.bytes,
                "place": place_of(line),
                "source": line.source,
                "search": f"{line.file}:{line.line or ''} " if line.file else native_name(line.library),
            }
            for line in profile.lines[:_MOST_LINES]
        ],
    }


def _steps(holding: Holding) -> list[tuple[Frame, str]]:
    native = (Frame("", None, native_name(holding.library, holding.arena)), "native")
    if holding.arena or not holding.stack:  # an arena's stack shows only who happened to ask first
        return [native]
    steps = [(frame, "own" if frame.own else "library") for frame in reversed(holding.stack)]
    return steps + [native] * bool(holding.library)


def _title(profile: Profile) -> str:
    return f"Memory of {profile.run or next(iter(profile.parts[0].labels.values()), 'a process')}"


def _asset(name: str) -> str:
    return resources.files("tachograph.profiling").joinpath("page").joinpath(name).read_text("utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
