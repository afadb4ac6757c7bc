"""A profile as one HTML page, with a flame graph, that loads nothing else."""

from __future__ import annotations

from dataclasses import dataclass

from tachograph.profiling.html_page import html_page
from tachograph.profiling.model import Profile, native_name
from tachograph.profiling.table import place_of
from tachograph.record.frames import Frame
from tachograph.record.heap import Holding

_MOST_LINES = 100


@dataclass(frozen=True)
class FlameFrame:
    file: str
    line: int | None
    name: str
    source: str | None
    kind: str  # own, library, native or process


@dataclass(frozen=True)
class FlameStack:
    process: int
    frames: list[int]  # by their place in the graph's `frames`, outermost first
    bytes: int


@dataclass(frozen=True)
class FlameLine:
    bytes: int
    place: str
    source: str | None
    search: str  # what finds it in the graph


@dataclass(frozen=True)
class FlameGraph:
    title: str
    summary: str
    remarks: list[str]
    frames: list[FlameFrame]
    stacks: list[FlameStack]
    lines: list[FlameLine]


def as_html(profile: Profile) -> str:
    return html_page(_title(profile), "flame", flame_graph(profile))


def flame_graph(profile: Profile) -> FlameGraph:
    frames: dict[tuple[Frame, str], int] = {}
    stacks = [
        FlameStack(
            frames.setdefault((Frame("", None, profile.label(part, held.pid)), "process"), len(frames)),
            [frames.setdefault(step, len(frames)) for step in _steps(held)],
            held.size,
        )
        for part, held in profile.holdings()
    ]
    lines = [
        FlameLine(
            line.bytes,
            place_of(line),
            line.source,
            f"{line.file}:{line.line or ''} " if line.file else native_name(line.library),
        )
        for line in profile.lines[:_MOST_LINES]
    ]
    named = [FlameFrame(frame.file, frame.line, frame.function, frame.source, kind) for frame, kind in frames]
    return FlameGraph(_title(profile), profile.summary, profile.remarks, named, stacks, lines)


def _steps(holding: Holding) -> list[tuple[Frame, str]]:
    native = (Frame("", None, native_name(holding.library, holding.arena)), "native")
    if holding.arena or not holding.stack:  # an arena's stack shows only who happened to ask first
        return [native]
    steps = [(frame, "own" if frame.own else "library") for frame in reversed(holding.stack)]
    return steps + [native] * bool(holding.library)


def _title(profile: Profile) -> str:
    return f"Memory of {profile.run or next(iter(profile.parts[0].labels.values()), 'a process')}"
