"""One node's output as lines: the last of them, or the last that match a search."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tachograph.common.errors import TachoError
from tachograph.dashboard.nodes import find_node
from tachograph.record.output import Chunk
from tachograph.record.run import Recording

DEFAULT_LINES = 1000

_MAX_LINE_BYTES = 16_384  # a longer line goes on in the next
_LINE = re.compile(rb"[^\n]{1,%d}\n?|\n" % _MAX_LINE_BYTES)
_TERMINAL_CODES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))")


@dataclass(frozen=True)
class LogLine:
    """One line of output, as a terminal would have left it."""

    number: int  # among the lines that were kept, from 1
    time: float
    stream: int  # 1 for stdout, 2 for stderr, 0 for a note that output is missing
    text: str


@dataclass(frozen=True)
class Log:
    """One page of a node's output."""

    is_running: bool
    has_earlier: bool
    lines: list[LogLine]


def read_log(
    recordings: list[Recording],
    node: str | None,
    search: str = "",
    last: int | None = None,
    limit: int = DEFAULT_LINES,
) -> Log:
    """Up to `limit` lines, ending at the one numbered `last`. `search` is plain text, in any case."""
    recording, offset = find_node(recordings, node)
    if recording.metadata["watching"]:
        raise TachoError("there is no output: `tacho watch` leaves a process's output where it is")
    is_running = recording.is_running  # asked first, so that the last lines cannot come after the answer
    wanted = search.lower()
    found: deque[tuple[int, float, int, bytes]] = deque(maxlen=limit + 1)
    for number, (time, stream, line) in enumerate(_lines(recording.output().read()), 1):
        if last is not None and number > last:
            break
        if not wanted or wanted in _visible_text(line).lower():
            found.append((number, time, stream, line))
    lines = [
        LogLine(number, time + offset, stream, _visible_text(line)) for number, time, stream, line in found
    ]
    return Log(is_running, len(lines) > limit, lines[-limit:])


def _lines(chunks: Iterable[Chunk]) -> Iterator[tuple[float, int, bytes]]:
    """Each line's time, stream and bytes. The two streams' lines are assembled separately."""
    unfinished: dict[int, tuple[float, int, bytes]] = {}
    expected = 0
    for stream, time, offset, data in chunks:
        if offset > expected:
            yield from sorted(unfinished.values())
            unfinished.clear()
            yield time, 0, b"%d bytes of output were not kept here" % (offset - expected)
        expected = offset + len(data)
        if stream in unfinished:
            data = unfinished.pop(stream)[2] + data
        lines = _LINE.findall(data)
        if lines and not lines[-1].endswith(b"\n"):
            rest = lines.pop()
            unfinished[stream] = time, stream, rest[max(0, rest.rstrip(b"\r").rfind(b"\r")) :]
        for line in lines:
            yield time, stream, line
    yield from sorted(unfinished.values())


def _visible_text(line: bytes) -> str:
    """The line without colours, and with only the last state of a progress bar."""
    return _TERMINAL_CODES.sub("", line.rstrip(b"\r\n").rpartition(b"\r")[2].decode(errors="replace"))
