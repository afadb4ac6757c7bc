"""A node's output as the rows that a terminal would have left, each with the text that was written over."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from tachograph.record.output import Chunk

_MAX_ROW_BYTES = 16_384  # a longer one goes on in the next
_REACH = 128  # rows, up to which the cursor can go back
_MOVE = re.compile(rb"(\r|\n|\x1b\[\d{0,3}A)")
_CUT_CODE = re.compile(rb"\x1b(?:\[\d{0,3})?\Z")


class Row:
    """One row of one stream."""

    __slots__ = "is_closed", "is_placed", "overwritten", "stream", "text", "time"

    def __init__(self, time: float, stream: int, text: bytes = b"") -> None:
        self.time, self.stream, self.text = time, stream, text
        self.overwritten: tuple[bytes, ...] | list[bytes] = ()
        self.is_placed = self.is_closed = False


def rows_of(chunks: Iterable[Chunk], is_kept: Callable[[bytes], bool]) -> Iterator[Row]:
    """In the order in which they were first ended. `is_kept` chooses among the overwritten texts."""
    placed: deque[Row] = deque()
    streams: dict[int, _Stream] = {}
    expected = 0
    for stream, time, offset, data in chunks:
        if offset > expected:
            _end_all(streams)
            placed.append(Row(time, 0, b"%d bytes of output were not kept here" % (offset - expected)))
        expected = offset + len(data)
        if stream not in streams:
            streams[stream] = _Stream(stream, placed, is_kept)
        streams[stream].write(time, data)
        while len(placed) > _REACH:
            placed[0].is_closed = True
            yield placed.popleft()
    _end_all(streams)
    yield from placed


def _end_all(streams: dict[int, _Stream]) -> None:
    for stream in sorted(streams.values(), key=lambda it: it.row.time):
        stream.end()
    streams.clear()


class _Stream:
    """The cursor of stdout or stderr. Each has its own, so that their halves of lines do not mix."""

    def __init__(self, number: int, placed: deque[Row], is_kept: Callable[[bytes], bool]) -> None:
        self._number, self._placed, self._is_kept = number, placed, is_kept
        self.row = Row(0, number)
        self._above: deque[Row] = deque(maxlen=_REACH)
        self._below: list[Row] = []
        self._is_at_the_left = True
        self._cut_code = b""

    def write(self, time: float, data: bytes) -> None:
        data, self._cut_code = self._cut_code + data, b""
        if cut := _CUT_CODE.search(data, max(0, len(data) - len(b"\x1b[999"))):
            data, self._cut_code = data[: cut.start()], cut[0]
        if self.row.is_closed:
            self.row, self._below = Row(time, self._number), []
        for part in filter(None, _MOVE.split(data)):
            if part == b"\n":
                self._down(time)
            elif part == b"\r":
                self._is_at_the_left = True
            elif part.startswith(b"\x1b") and _MOVE.fullmatch(part):
                self._up(int(part[2:-1] or 1))
            else:
                self._put(time, part)

    def end(self) -> None:
        if self.row.text:
            self._place()

    def _put(self, time: float, text: bytes) -> None:
        row = self.row
        if self._is_at_the_left and row.text:
            if self._is_kept(row.text):
                row.overwritten = row.overwritten or []
                row.overwritten.append(row.text)  # type: ignore[union-attr]
            row.text = b""
        row.time, row.text = time, row.text + text
        while len(row.text) > _MAX_ROW_BYTES:
            row.text, rest = row.text[:_MAX_ROW_BYTES], row.text[_MAX_ROW_BYTES:]
            self._below.clear()
            self._down(time)
            (row := self.row).text = rest
        self._is_at_the_left = False

    def _down(self, time: float) -> None:
        if not self.row.is_placed:
            self.row.time = time
            self._place()
        self._above.append(self.row)
        self.row = self._below.pop() if self._below else Row(time, self._number)
        self._is_at_the_left = True

    def _up(self, count: int) -> None:
        for _ in range(count):
            if not self._above or self._above[-1].is_closed:
                return
            self._place()
            self._below.append(self.row)
            self.row = self._above.pop()

    def _place(self) -> None:
        if not self.row.is_placed:
            self.row.is_placed = True
            self._placed.append(self.row)
