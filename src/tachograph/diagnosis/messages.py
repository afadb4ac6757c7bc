"""Splits the end of a job's output into error messages and signs of ordinary work."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from tachograph.record.output import Chunk

SAME_INSTANT = 0.05

_TAIL_BYTES = 256 * 1024
_LONGEST_LINE = 2000
_DECORATION = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|^\[(?:rank|default)\d+\]: ?|^\(\S+ pid=\d+[^)]*\) ")
_FRAME = re.compile(r'\s+File "(.*)", line (\d+), in (\S+)')
# Their functions have names such as `c10::Error`, which are no complaints.
_NATIVE_STACK = re.compile(r"\s*\d+: 0x|frame #\d|-+ Native stack trace")
_CHAIN = {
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


class Line(NamedTuple):
    time: float
    stream: int
    text: str


@dataclass
class Message:
    time: float
    stream: int
    position: int  # of its last line
    headline: str = ""
    lines: list[str] = field(default_factory=list)  # the headline, and the rest of a long message
    frames: list[tuple[str, int, str]] = field(default_factory=list)
    link: str | None = None  # how it follows from the traceback before it
    is_ignored: bool = False

    @property
    def text(self) -> str:
        return "\n".join(self.lines)

    @property
    def reached_the_top(self) -> bool:
        """Whether it unwound a whole program. One that was caught on the way starts lower down."""
        return bool(self.frames) and self.frames[0][2] in ("<module>", "_run_module_as_main")


class Work(NamedTuple):
    """A line that is no part of any failure."""

    time: float
    stream: int
    position: int
    says_recovered: bool


def tail_lines(chunks: Iterable[Chunk]) -> list[Line]:
    tail: deque[Chunk] = deque()
    size = 0
    for chunk in chunks:
        tail.append(chunk)
        size += len(chunk.data)
        while size - len(tail[0].data) >= _TAIL_BYTES:
            size -= len(tail.popleft().data)
    lines: list[Line] = []
    unfinished: dict[int, tuple[float, bytes]] = {}
    for chunk in tail:
        *whole, rest = re.split(rb"\r\n|[\r\n]", unfinished.get(chunk.stream, (0, b""))[1] + chunk.data)
        lines += (_line(chunk.time, chunk.stream, data) for data in whole)
        unfinished[chunk.stream] = (chunk.time, rest[-_LONGEST_LINE:])
    lines += (_line(time, stream, rest) for stream, (time, rest) in unfinished.items() if rest)
    return sorted(lines, key=lambda line: line.time)


def _line(time: float, stream: int, data: bytes) -> Line:
    text = data[:_LONGEST_LINE].decode(errors="replace")
    return Line(time, stream, _DECORATION.sub("", _DECORATION.sub("", text)))


def split(lines: list[Line]) -> tuple[list[Message], list[Work]]:
    messages: list[Message] = []
    work: list[Work] = []
    for stream in {line.stream for line in lines}:
        reader = _StreamReader(messages, work)
        for position, line in enumerate(lines):
            if line.stream == stream:
                reader.feed(position, line)
    return sorted((found for found in messages if found.headline), key=lambda found: found.position), work


class _StreamReader:
    def __init__(self, messages: list[Message], work: list[Work]) -> None:
        self._messages = messages
        self._work = work
        self._open: Message | None = None  # a traceback that may have more lines to come
        self._awaits_headline = False
        self._link: str | None = None
        self._is_ignored = False

    def feed(self, position: int, line: Line) -> None:
        text = line.text
        says_recovered = len(text) < 150 and bool(_RECOVERY.search(text))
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
            self._messages.append(Message(line.time, line.stream, position, text.strip(), [text]))
        elif says_recovered or not _TEARDOWN.search(text):
            self._open = None
            self._work.append(Work(line.time, line.stream, position, says_recovered))

    def _begin_traceback(self, position: int, line: Line) -> None:
        # PyTorch raises a worker's error again, with the worker's traceback inside the message.
        if not (self._open and line.text.startswith("Original ")):
            self._open = Message(
                line.time, line.stream, position, link=self._link, is_ignored=self._is_ignored
            )
            self._messages.append(self._open)
        self._awaits_headline, self._link, self._is_ignored = True, None, False

    def _extend_traceback(self, message: Message, position: int, line: Line) -> None:
        if frame := _FRAME.match(line.text):
            message.frames.append((frame[1], int(frame[2]), frame[3]))
        elif line.text[:1].strip():
            message.time, message.position, message.headline = line.time, position, line.text
            message.lines.append(line.text)
            self._awaits_headline = False

    @staticmethod
    def _continues(message: Message, line: Line) -> bool:
        is_one_liner = "[Errno " in message.headline
        return message.reached_the_top and not is_one_liner and line.time - message.time <= SAME_INSTANT
