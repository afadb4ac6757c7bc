"""One node's output as lines: the last of them, or the last that match a search."""

from __future__ import annotations

import re
from collections import deque
from dataclasses import dataclass

from tachograph.common.errors import TachoError
from tachograph.dashboard.nodes import find_node
from tachograph.dashboard.screen import Row, rows_of
from tachograph.record.run import Recording

DEFAULT_LINES = 1000

_MAX_OVERWRITTEN = 20  # of one line's texts, the last of which are given
_TERMINAL_CODES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))")
_ALL_BUT_LETTERS = bytes(byte for byte in range(256) if not bytes([byte]).isalpha())


@dataclass(frozen=True)
class LogLine:
    """One line of output, as a terminal would have left it."""

    number: int  # among the lines that were kept, from 1
    time: float
    stream: int  # 1 for stdout, 2 for stderr, 0 for a note that output is missing
    text: str
    overwritten: list[str]  # what stood there earlier, and matches the search


@dataclass(frozen=True)
class Log:
    """One page of a node's output."""

    is_running: bool
    has_earlier: bool
    lines: list[LogLine]
    matches: int  # in the whole log, overwritten ones too
    previous: int | None  # the nearest matching lines on either side of `around`
    next: int | None


def read_log(
    recordings: list[Recording],
    node: str | None,
    search: str = "",
    last: int | None = None,
    limit: int = DEFAULT_LINES,
    around: int | None = None,
    is_for_later_searches: bool = False,
) -> Log:
    """Up to `limit` lines, ending at the one numbered `last`. `search` is plain text, in any case.

    With `around`, the lines that do not match are given too.
    """
    recording, offset = find_node(recordings, node)
    if recording.metadata["watching"]:
        raise TachoError("there is no output: `tacho watch` leaves a process's output where it is")
    is_running = recording.is_running  # asked first, so that the last lines cannot come after the answer
    wanted = search.lower()

    def count(text: bytes) -> int:
        """Two messages share a row where a progress bar moved the cursor between them."""
        return _visible(text).lower().count(wanted) if wanted else 0

    found: deque[tuple[int, Row]] = deque(maxlen=limit + 1)
    matches, previous, following = 0, None, None
    for number, row in enumerate(
        rows_of(recording.output().read(), lambda text: is_for_later_searches or count(text) > 0), 1
    ):
        own = sum(map(count, (row.text, *row.overwritten)))
        matches += own
        if own and around:
            previous = number if number < around else previous
            following = following or (number if number > around else None)
        if last is None or number <= last:
            if own or around or not wanted:
                found.append((number, row))
        elif not wanted:
            break
    lines = [
        LogLine(
            number,
            row.time + offset,
            row.stream,
            _visible(row.text),
            _overwritten(row, is_for_later_searches),
        )
        for number, row in found
    ]
    return Log(is_running, len(lines) > limit, lines[-limit:], matches, previous, following)


def _overwritten(row: Row, without_redraws: bool) -> list[str]:
    """The redraws of a progress bar differ only in their numbers and blocks."""
    texts = list(row.overwritten)
    if without_redraws:
        texts = list({text.translate(None, _ALL_BUT_LETTERS): text for text in texts}.values())
    return [_visible(text) for text in texts[-_MAX_OVERWRITTEN:]]


def _visible(text: bytes) -> str:
    return _TERMINAL_CODES.sub("", text.decode(errors="replace"))
