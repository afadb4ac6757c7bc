"""From stacks to the lines that a user is told about."""

from __future__ import annotations

from tachograph.diagnosis.heap import frame_to_name
from tachograph.diagnosis.verdict import Facts, Line
from tachograph.record.heap import Frame, Holding
from tachograph.units import counted, format_size

_MOST_CALLERS = 3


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
    return f"{line.file}:{line.line} in {line.function}" if line.file else line.library or "native code"


def describe(line: Line, manner: str) -> Facts:
    """It says where memory was allocated. The bug is often in a caller that keeps the result."""
    spread = f", across {counted(line.processes, 'process')}" if line.processes > 1 else ""
    asked = f", which asked for {format_size(line.requested)}" if line.requested > 1.25 * line.bytes else ""
    text = f"{format_size(line.bytes)}{manner} was allocated at {place_of(line)}{spread}{asked}"
    facts = {"line": text + (f"\n  {line.source}" if line.source else "")}
    places = [(frame["file"], frame["line"]) for frame in line.stack]
    callers = [frame for frame in line.stack[places.index((line.file, line.line)) + 1 :] if frame["own"]]
    if callers:
        facts["callers"] = "\n".join(
            f"{frame['file'].rpartition('/')[2]}:{frame['line']} in {frame['function']}"
            + (f":  {frame['source']}" if frame["source"] else "")
            for frame in callers[:_MOST_CALLERS]
        )
    if line.small_objects > line.bytes / 2:
        facts["caution"] = (
            "These are small Python objects, seen only as the 1 MiB arenas that hold them. This line needed "
            "the new arenas, but what stays in them may have been made by another line of the same loop."
        )
    return facts
