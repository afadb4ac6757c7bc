"""Splits the end of a job's output into error messages and signs of ordinary work."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tachograph.analysis import thresholds
from tachograph.record.frames import Frame, Stack, frame_at
from tachograph.record.output import Chunk
from tachograph.record.run import Recording

Link = Literal["cause", "context"]

_DECORATION = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|^\[(?:rank|default)\d+\]: ?|^\(\S+ pid=\d+[^)]*\) ")
_FRAME = re.compile(r'\s+File "(.*)", line (\d+), in (\S+)')
# Their functions have names such as `c10::Error`, which are no complaints.
_NATIVE_STACK = re.compile(r"\s*\d+: 0x|frame #\d|-+ Native stack trace")
_CHAIN: dict[str, Link] = {
    "The above exception was the direct cause": "cause",
    "During handling of the above exception": "context",
}
_COMPLAINT = re.compile(
    r"(?i)error|exception|fatal|fail|cannot|can't|could not|unable|abort|killed|fault|what\(\)|out of memory"
    r"|no space left|quota exceeded|too many open files|temporarily unavailable"
)
_RECOVERY = re.compile(
    r"(?i)recover|retry|continu|skipp|fall(?:ing|s)? ?back|resum|ignor|carr(?:y|ied)\w* on"
)
# What libraries print on the way out, whether or not the job got anywhere.
_TEARDOWN = re.compile(
    r"(?i)^\s|^\W*$|warn|^wandb:|^\[?[WEF]\d{4} |\d+%\||it/s|s/it|^Process \S+:$|terminat|signal|exit|shut"
    r"|clean(?:ing)? ?up|^Extension modules|^(?:current )?thread 0x|^for simplicity, jax"
    r"|^\d+\+\d+ records |^\d+ bytes .*copied"
)


class Quote(str):
    """Text from the job's own output or command, which a report without logs must leave out."""


class _OutputLine(NamedTuple):
    time: float
    stream: int
    text: str


@dataclass
class ErrorMessage:
    """A traceback, or a line that complains."""

    time: float
    stream: int
    position: int  # of its last line
    headline: str = ""
    lines: list[str] = field(default_factory=list)  # the headline, and the rest of a long message
    frames: list[Frame] = field(default_factory=list)  # outermost first, as they are printed
    link: Link | None = None  # how it follows from the traceback before it
    is_ignored: bool = False

    @property
    def text(self) -> str:
        return "\n".join(self.lines)

    @property
    def stack(self) -> Stack:
        return tuple(reversed(self.frames))

    @property
    def is_uncaught(self) -> bool:
        """Whether it unwound a whole program. One that was caught on the way starts lower down."""
        return bool(self.frames) and self.frames[0].function in ("<module>", "_run_module_as_main")


class WorkLine(NamedTuple):
    """A line that is no part of any failure."""

    time: float
    stream: int
    position: int
    says_recovered: bool


def read_tail(recording: Recording) -> tuple[list[ErrorMessage], list[WorkLine]]:
    """The errors at the end of the output, in order, and the lines of ordinary work among them."""
    return _split(_tail_lines(recording.output(thresholds.OUTPUT_TAIL_SEGMENTS).read()))


def quoted(line: str) -> Quote:
    """A line of the output, short enough for a verdict."""
    line, most = line.strip(), thresholds.MAX_QUOTE_CHARACTERS
    return Quote(line if len(line) <= most else line[: most - 1] + "…")


def _tail_lines(chunks: Iterable[Chunk]) -> list[_OutputLine]:
    tail: deque[Chunk] = deque()
    size = 0
    for chunk in chunks:
        tail.append(chunk)
        size += len(chunk.data)
        while size - len(tail[0].data) >= thresholds.OUTPUT_TAIL_BYTES:
            size -= len(tail.popleft().data)
    lines: list[_OutputLine] = []
    unfinished: dict[int, tuple[float, bytes]] = {}
    for chunk in tail:
        *whole, rest = re.split(rb"\r\n|[\r\n]", unfinished.get(chunk.stream, (0, b""))[1] + chunk.data)
        lines += (_line(chunk.time, chunk.stream, data) for data in whole)
        unfinished[chunk.stream] = (chunk.time, rest[-thresholds.MAX_LINE_BYTES :])
    lines += (_line(time, stream, rest) for stream, (time, rest) in unfinished.items() if rest)
    return sorted(lines, key=lambda line: line.time)


def _line(time: float, stream: int, data: bytes) -> _OutputLine:
    text = data[: thresholds.MAX_LINE_BYTES].decode(errors="replace")
    return _OutputLine(time, stream, _DECORATION.sub("", _DECORATION.sub("", text)))


def _split(lines: list[_OutputLine]) -> tuple[list[ErrorMessage], list[WorkLine]]:
    messages: list[ErrorMessage] = []
    work: list[WorkLine] = []
    for stream in {line.stream for line in lines}:
        reader = _StreamReader(messages, work)
        for position, line in enumerate(lines):
            if line.stream == stream:
                reader.feed(position, line)
    return sorted((found for found in messages if found.headline), key=lambda found: found.position), work


class _StreamReader:
    """Sorts the lines of one stream into the two lists that it is given."""

    def __init__(self, messages: list[ErrorMessage], work: list[WorkLine]) -> None:
        self._messages = messages
        self._work = work
        self._open: ErrorMessage | None = None  # a traceback that may have more lines to come
        self._awaits_headline = False
        self._link: Link | None = None
        self._is_ignored = False

    def feed(self, position: int, line: _OutputLine) -> None:
        text = line.text
        says_recovered = len(text) < thresholds.MAX_RECOVERY_CHARACTERS and bool(_RECOVERY.search(text))
        if text.endswith("Traceback (most recent call last):"):
            self._begin_traceback(position, line)
        elif link := next((link for start, link in _CHAIN.items() if text.startswith(start)), None):
            self._link, self._open = link, None
        elif text.startswith("Exception ignored"):
            self._is_ignored, self._open = True, None
        elif self._open and self._awaits_headline:
            self._extend_traceback(self._open, position, line)
        elif self._open and not says_recovered and self._continues(self._open, line):
            self._open.lines.append(text)
            self._open.position = position
        elif _NATIVE_STACK.match(text):
            pass
        elif _COMPLAINT.search(text) and not says_recovered:
            self._messages.append(ErrorMessage(line.time, line.stream, position, text.strip(), [text]))
        elif says_recovered or not _TEARDOWN.search(text):
            self._open = None
            self._work.append(WorkLine(line.time, line.stream, position, says_recovered))

    def _begin_traceback(self, position: int, line: _OutputLine) -> None:
        # PyTorch raises a worker's error again, with the worker's traceback inside the message.
        if not (self._open and line.text.startswith("Original ")):
            self._open = ErrorMessage(
                line.time, line.stream, position, link=self._link, is_ignored=self._is_ignored
            )
            self._messages.append(self._open)
        self._awaits_headline, self._link, self._is_ignored = True, None, False

    def _extend_traceback(self, message: ErrorMessage, position: int, line: _OutputLine) -> None:
        if frame := _FRAME.match(line.text):
            message.frames.append(frame_at(frame[1], int(frame[2]), frame[3]))
        elif line.text[:1].strip():
            message.time, message.position, message.headline = line.time, position, line.text
            message.lines.append(line.text)
            self._awaits_headline = False

    @staticmethod
    def _continues(message: ErrorMessage, line: _OutputLine) -> bool:
        is_one_liner = "[Errno " in message.headline
        return (
            message.is_uncaught
            and not is_one_liner
            and line.time - message.time <= thresholds.SAME_INSTANT_SECONDS
        )
