"""An error that a job printed."""

from __future__ import annotations

from dataclasses import dataclass, field

from tachograph.analysis import thresholds
from tachograph.analysis.output.lines import Writer
from tachograph.record.frames import Frame, Stack, own_frame


class Quote(str):
    """Text from the job's own output or command, which a report without logs must leave out."""


@dataclass(eq=False, repr=False)
class ErrorMessage:
    """A traceback, or a line that complains."""

    time: float
    stream: int
    position: int  # of its last line
    writer: Writer
    headline: str = ""
    lines: list[str] = field(default_factory=list)  # the headline, and the rest of a long message
    frames: list[Frame] = field(default_factory=list)  # outermost first, as they are printed
    cause: ErrorMessage | None = None  # what it was raised from, or the worker's error that it carries
    context: ErrorMessage | None = None  # what was being handled when it was raised
    carrier: ErrorMessage | None = None  # the one whose cause or context it is
    is_envelope: bool = False  # it only carries a worker's error, or tells that there was one
    is_ignored: bool = False
    says_recovered: bool = False  # in the line that it was logged with

    @property
    def text(self) -> str:
        return "\n".join(self.lines)

    @property
    def summary(self) -> str:
        """The headline, with the next line where the message only begins there."""
        rest = (line.strip() for line in self.lines[1:] if any(map(str.isalpha, line)))
        return f"{self.headline} {next(rest, '')}".strip() if self.headline.endswith(":") else self.headline

    @property
    def is_uncaught(self) -> bool:
        """Whether it unwound a whole program. One that was caught on the way starts lower down."""
        return bool(self.frames) and self.frames[0].function in ("<module>", "_run_module_as_main")

    @property
    def has_ended_a_worker(self) -> bool:
        """Whether it unwound a whole thread, or a whole process of `multiprocessing`."""
        return bool(self.frames) and self.frames[0].function in ("_bootstrap", "_bootstrap_inner")

    @property
    def chain(self) -> list[ErrorMessage]:
        """Those that it was raised from, oldest first, and then itself."""
        chain = [self]
        while cause := chain[-1].cause:
            chain.append(cause)
        return chain[::-1]

    @property
    def outwards(self) -> list[ErrorMessage]:
        """Itself, and then each that was raised from the one before."""
        chain = [self]
        while carrier := chain[-1].carrier:
            chain.append(carrier)
        return chain

    @property
    def stack(self) -> Stack:
        """Where it was raised. Its own traceback starts only where it was caught, or in a worker."""
        frames: list[Frame] = []
        for message in self.outwards:
            functions = [(frame.file, frame.function) for frame in message.frames]
            if frames and (caught_in := (frames[0].file, frames[0].function)) in functions:
                frames = message.frames[: functions.index(caught_in)] + frames
            elif own_frame(tuple(reversed(frames))) is None:
                frames = message.frames + frames
        return tuple(reversed(frames))


class Excerpt(Quote):
    """A line of an error message."""

    message: ErrorMessage


def quoted(line: str) -> Quote:
    """A line of the output, short enough for a verdict."""
    line, most = line.strip(), thresholds.MAX_QUOTE_CHARACTERS
    return Quote(line if len(line) <= most else line[: most - 1] + "…")


def excerpt(message: ErrorMessage, line: str | None = None) -> Excerpt:
    """By default, the line that says what the error is."""
    text = Excerpt(quoted(message.summary if line is None else line))
    text.message = message
    return text
