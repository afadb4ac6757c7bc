"""A profile as one HTML page, with a flame graph, that loads nothing else."""

from __future__ import annotations

from dataclasses import dataclass

from tachograph.analysis.profile.model import ProfileKind
from tachograph.profiling.html_page import html_page
from tachograph.profiling.report import ProfileReport, native_name
from tachograph.profiling.table import short_place
from tachograph.record.frames import Frame
from tachograph.record.heap import StackTotal

_MAX_LINES = 100


@dataclass(frozen=True)
class FlameFrame:
    """One bar's frame."""

    file: str
    line: int | None
    name: str
    source: str | None
    kind: str  # own, library, native or process


@dataclass(frozen=True)
class FlameStack:
    """One stack and its amount."""

    process: int
    frames: list[int]  # by their place in the graph's `frames`, outermost first
    bytes: int  # or whatever the graph's `unit` is. Stored captures have this name.


@dataclass(frozen=True)
class FlameLine:
    """A row of the table beside the graph."""

    bytes: int
    place: str
    source: str | None
    search: str  # what finds it in the graph


@dataclass(frozen=True)
class FlameGraph:
    """What the page's script draws."""

    title: str
    summary: str
    remarks: list[str]
    frames: list[FlameFrame]
    stacks: list[FlameStack]
    lines: list[FlameLine]
    unit: str = "bytes"


def as_html(report: ProfileReport) -> str:
    return html_page(_title(report), "flame", flame_graph(report))


def flame_graph(report: ProfileReport) -> FlameGraph:
    frames: dict[tuple[Frame, str], int] = {}
    stacks = [
        FlameStack(
            frames.setdefault((Frame("", None, report.label(part, entry.pid)), "process"), len(frames)),
            [frames.setdefault(step, len(frames)) for step in _steps(entry)],
            entry.amount,
        )
        for part, entry in report.entries()
    ]
    lines = [
        FlameLine(
            line.amount,
            short_place(line),
            line.frame.source if line.frame else None,
            f"{line.frame.file}:{line.frame.line or ''} " if line.frame else native_name(line.library),
        )
        for line, _ in report.lines[:_MAX_LINES]
    ]
    named = [FlameFrame(frame.file, frame.line, frame.function, frame.source, kind) for frame, kind in frames]
    return FlameGraph(_title(report), report.summary, report.remarks, named, stacks, lines, report.kind.unit)


def _steps(entry: StackTotal) -> list[tuple[Frame, str]]:
    native = (Frame("", None, native_name(entry.library, entry.arena)), "native")
    if entry.arena or not entry.stack:  # an arena's stack shows only who happened to ask first
        return [native]
    steps = [(frame, "own" if frame.own else "library") for frame in reversed(entry.stack)]
    return [*steps, native] if entry.library else steps


def _title(report: ProfileReport) -> str:
    what = {ProfileKind.TIME: "Time", ProfileKind.GPU_MEMORY: "GPU memory"}.get(report.kind, "Memory")
    return f"{what} of {report.run or next(iter(report.parts[0].labels.values()), 'a process')}"
