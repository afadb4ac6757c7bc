"""Puts one writer's tracebacks together from its lines, with those that they carry or were raised from."""

from __future__ import annotations

import re

from tachograph.analysis import thresholds
from tachograph.analysis.output.lines import OutputLine
from tachograph.analysis.output.messages import ErrorMessage
from tachograph.analysis.output.reports import is_at_its_root_cause
from tachograph.record.frames import Frame, frame_at

_HEADER = re.compile(r"Traceback \(most recent call last\)(?::| ─.*)?\s*$")
_LINE = r"(?P<line>\d{1,9})"
_FRAMES = [
    re.compile(pattern)
    for pattern in (
        rf'[ >] +File "(?P<file>.*)", line {_LINE}(?:, in (?P<function>\S+)|$)',
        rf"(?:Cell|File) (?P<file>\S+?)(?:, line |:){_LINE}(?:, in (?P<function>[^\s(]+)|$)",  # IPython
        rf"│ (?P<file>\S+):{_LINE} in (?P<function>\S+) +│",  # Rich
    )
]
_SOURCE = re.compile(r" {4}(?![ ~^]*$)|-+> \d+ |│ ❱ +\d+ [│ ]*")
# The name of a class. Another process's line can come between the frames.
_HEADLINE = re.compile(r"(?:(?:[\w<>]+\.)+\w+|_?[A-Z]\w*[a-z]\w*)(?:\([\w.]+\))?(?:: |:?$)")
_ENVELOPE = re.compile(
    r"Caught \w+ in (?:DataLoader|pin memory|replica)|ProcessRaisedException|ChildFailedError|ExceptionGroup"
    r"|RayTaskError|error raised in its creation task|CellExecutionError|PapermillExecutionError"
)
_SPAWNED = re.compile(r"-- Process (\d{1,9}) terminated with")
_CAUSE, _CONTEXT = "The above exception was the direct cause", "During handling of the above exception"


class TracebackReader:
    """Adds each outermost traceback to the list that it is given."""

    def __init__(self, messages: list[ErrorMessage]) -> None:
        self._messages = messages
        self._nest: list[ErrorMessage] = []  # the latest traceback, after the envelopes that it is in
        self._link: str | None = None  # how the next follows from it
        self._bare: ErrorMessage | None = None  # an exception that was never raised has no traceback
        self._is_open = False
        self._last_time = 0.0
        self._margin: re.Pattern[str] | None = None
        self._is_ignored = False

    def take(self, position: int, line: OutputLine, stands_alone: bool, says_recovered: bool) -> bool:
        """Returns whether the line belongs to a traceback.

        One that `stands_alone` is never the rest of a message. `says_recovered` is about the line before.
        """
        text = self._without_margin(line.text)
        if self._is_open and line.time - self._last_time > self._patience():
            self._is_open = False
        latest = self._nest[-1] if self._is_open else None
        if header := _HEADER.search(text):
            if not (latest and "ChildFailed" in latest.headline and not is_at_its_root_cause(latest)):
                self._begin(position, line, says_recovered)
                self._set_margin(line.text[: len(line.text) - len(text) + header.start()])
        elif text.startswith((_CAUSE, _CONTEXT)):
            self._link, self._is_open = text, False
            if self._bare:
                self._nest, self._bare = [self._bare], None
        elif text.startswith("Exception ignored"):
            self._is_ignored, self._is_open = True, False
        elif latest and not latest.headline:
            if not self._extend(latest, line, text) and stands_alone:
                return False
        elif (frame := _frame_in(text)) and self._may_lack_a_header(latest, text):
            self._begin(position, line, says_recovered).frames.append(frame)
        elif latest and (latest.is_envelope or not stands_alone):
            latest.lines.append(text)
        else:
            self._is_open = False
            if not self._link and _HEADLINE.match(text):
                self._bare = ErrorMessage(line.time, line.stream, position, line.writer, text.strip(), [text])
            return False
        if self._is_open:
            self._nest[0].position = position
        return True

    def _patience(self) -> float:
        """For how long the latest traceback's next line is waited for."""
        latest = self._nest[-1]
        if latest.is_envelope or not latest.headline:
            return thresholds.TRACEBACK_PAUSE_SECONDS
        return thresholds.SAME_INSTANT_SECONDS

    def _may_lack_a_header(self, latest: ErrorMessage | None, frame: str) -> bool:
        """Ray leaves it out, and so does Python for a syntax error in the script."""
        if latest and latest.is_envelope:
            return "ChildFailed" not in latest.headline
        return bool(self._link) or (frame.startswith('  File "') and frame[-1].isdigit())

    def _begin(self, position: int, line: OutputLine, says_recovered: bool) -> ErrorMessage:
        message = ErrorMessage(line.time, line.stream, position, line.writer)
        latest = self._nest[-1] if self._nest else None
        if latest and self._link:
            self._follow(latest, message)
            self._nest[-1] = message
        elif latest and self._is_open and latest.is_envelope:
            if spawned := _SPAWNED.search(latest.text):
                message.writer = line.writer._replace(local_rank=int(spawned[1]))
            self._nest.append(message)
        else:
            message.is_ignored, message.says_recovered = self._is_ignored, says_recovered
            self._nest = [message]
        if len(self._nest) == 1:
            self._messages.append(message)
        self._is_open, self._last_time = True, line.time
        self._link, self._bare, self._is_ignored = None, None, False
        return message

    def _follow(self, earlier: ErrorMessage, message: ErrorMessage) -> None:
        message.writer, message.is_ignored = earlier.writer, earlier.is_ignored
        message.says_recovered, earlier.carrier = earlier.says_recovered, message
        if self._link and self._link.startswith(_CAUSE):
            message.cause = earlier
        else:
            message.context = earlier

    def _extend(self, message: ErrorMessage, line: OutputLine, text: str) -> bool:
        if frame := _frame_in(text):
            message.frames.append(frame)
        elif message.frames and not message.frames[-1].source and (source := _SOURCE.match(text)):
            message.frames[-1] = message.frames[-1]._replace(source=text[source.end() :].strip(" │"))
        elif _HEADLINE.match(text):
            message.time, message.headline, message.lines = line.time, text.strip(), [text]
            message.is_envelope = bool(_ENVELOPE.search(text))
            self._settle(message)
        else:
            return text.startswith(" ")
        self._last_time = line.time
        return True

    def _settle(self, message: ErrorMessage) -> None:
        """Puts a traceback in its envelope, unless its frames have shown that it follows that one."""
        if len(self._nest) == 1:
            return
        outermost, earlier = self._nest[0], message.cause or message.context
        if earlier and message.is_uncaught and not outermost.is_uncaught:
            message.cause, message.context = (outermost, None) if message.cause else (None, outermost)
            earlier.carrier = self._nest[-2]
            message.writer, outermost.carrier, self._nest = outermost.writer, message, [message]
            self._messages.append(message)
        else:
            self._nest[-2].cause, message.carrier = message, self._nest[-2]

    def _set_margin(self, before_header: str) -> None:
        """A logger may repeat its prefix on every line. An exception group and torchrun indent theirs."""
        if re.fullmatch(r" *[+|] (?:Exception Group )?", before_header):
            pattern = r" *\|"
        elif before_header == "  traceback : ":
            pattern = " "
        else:
            pattern = re.sub(r"\d+", r"\\d+", re.escape(before_header.rstrip()))
        self._margin = re.compile(f"{pattern}(?: |$)") if pattern else None

    def _without_margin(self, text: str) -> str:
        margin = self._margin.match(text) if self._margin else None
        return text[margin.end() :] if margin else text


def _frame_in(text: str) -> Frame | None:
    found = next(filter(None, (pattern.match(text) for pattern in _FRAMES)), None)
    return frame_at(found["file"], int(found["line"]), found["function"] or "<module>") if found else None
