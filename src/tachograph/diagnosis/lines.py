"""From stacks to the lines that a user is told about."""

from __future__ import annotations

import re

from tachograph.common.units import counted, format_size
from tachograph.diagnosis.verdict import Facts, Line
from tachograph.record.frames import Frame, frame_to_name
from tachograph.record.heap import Holding

_MOST_CALLERS = 3
_NOTEBOOK_CELL = re.compile(r"/ipykernel_\d+/(\d+)\.py$")
_SETTINGS_THAT_SHOW_LINES = {
    "libarrow.": "--env ARROW_DEFAULT_MEMORY_POOL=system",
    "libjax_": 'jax.config.update("jax_cpu_enable_async_dispatch", False)',
}


def lines_of(holdings: list[Holding], node: str) -> list[Line]:
    """Holdings joined by line across processes, or by library where no line can be trusted. Largest first."""
    groups: dict[object, tuple[Frame | None, list[Holding]]] = {}
    for holding in holdings:
        frame = None if holding.arena else frame_to_name(holding.stack)
        groups.setdefault(frame[:3] if frame else holding.library, (frame, []))[1].append(holding)
    return sorted((_line(*group, node) for group in groups.values()), key=lambda line: -line.bytes)


def _line(frame: Frame | None, group: list[Holding], node: str) -> Line:
    largest = max(group, key=lambda holding: holding.size)
    return Line(
        file=frame.file if frame else None,
        line=frame.line if frame else None,
        function=frame.function if frame else None,
        source=frame.source if frame else None,
        bytes=sum(holding.size for holding in group),
        requested=sum(holding.bytes for holding in group),
        small_objects=sum(min(holding.size, holding.small_objects) for holding in group),
        pid=largest.pid,
        processes=len({holding.pid for holding in group}),
        node=node,
        library=largest.library,
        stack=[each._asdict() for each in largest.stack if each.file] if frame else [],
    )


def place_of(line: Line) -> str:
    return _place(line.file, line.line, line.function) if line.file else line.library or "native code"


def _place(file: str, number: int | None, function: str | None, is_brief: bool = False) -> str:
    if cell := _NOTEBOOK_CELL.search(file):
        return f"line {number} of a notebook cell (#{cell[1]}) in {function}"
    if file == "<dynamic-code>":
        return f"line {number} in {function} (pickled without its file's name)"
    return f"{file.rpartition('/')[2] if is_brief else file}:{number} in {function}"


def describe(line: Line, manner: str) -> Facts:
    """It says where memory was allocated. The bug is often in a caller that keeps the result."""
    spread = f", across {counted(line.processes, 'process')}" if line.processes > 1 else ""
    asked = f", which asked for {format_size(line.requested)}" if line.requested > 1.25 * line.bytes else ""
    text = f"{format_size(line.bytes)}{manner} was allocated at {place_of(line)}{spread}{asked}"
    facts = {"line": text + (f"\n  {line.source}" if line.source else "")}
    places = [(frame["file"], frame["line"]) for frame in line.stack]
    callers = [
        line.stack[at]
        for at in range(places.index((line.file, line.line)) + 1, len(places))
        # A comprehension is called from its own line.
        if line.stack[at]["own"] and places[at] != places[at - 1]
    ]
    if callers:
        facts["callers"] = "\n".join(
            _place(frame["file"], frame["line"], frame["function"], is_brief=True)
            + (f":  {frame['source']}" if frame["source"] else "")
            for frame in callers[:_MOST_CALLERS]
        )
    return facts


def describe_reused(line: Line, manner: str) -> Facts:
    return {
        "objects": f"{format_size(line.bytes)}{manner} is in small objects whose memory was first taken at "
        f"{place_of(line)}. Python hands such memory on unseen, so the line that keeps them may be another "
        "in the same loop."
    }


def describe_library(line: Line, manner: str) -> Facts:
    taken = f"{format_size(line.bytes)}{manner} was taken by {place_of(line)}"
    text = f"{taken}, in a way that does not show for which line."
    for library, setting in _SETTINGS_THAT_SHOW_LINES.items():
        if (line.library or "").startswith(library):
            text += f" It may show in a run with `{setting}`."
    return {"library": text}
