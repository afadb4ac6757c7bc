"""The end of a job's output, sorted into errors and other lines, and what those show of its work."""

from __future__ import annotations

import math
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from functools import lru_cache
from typing import NamedTuple

from tachograph.analysis import thresholds
from tachograph.analysis.node import NodeModel, cached
from tachograph.analysis.output.lines import OutputLine, last_lines
from tachograph.analysis.output.messages import ErrorMessage
from tachograph.analysis.output.reports import LAUNCHERS_LINE
from tachograph.analysis.output.tracebacks import TracebackReader
from tachograph.record.events import OWN_LINES_SUBJECT, Unobserved

# These are matched in lower case, which is several times faster than ignoring it.
_COMPLAINT = re.compile(
    r"error|exception|fatal|fail|cannot|can't|could not|unable|abort|killed|\bdied|(?<!de)fault|what\(\)"
    r"|out of memory|no space left|quota exceeded|too many open files|temporarily unavailable"
)
_RECOVERY = re.compile(
    r"recover|retry|continu|skipp|fall(?:ing|s)? ?back|resum(?:ing|ed)|ignor|carr(?:y|ied)\w* on|restart"
)
_PROGRESS = re.compile(r"\W*(?:step|epoch|iter(?:ation)?|batch)\W{0,3}\d")
_TRAINING = re.compile(r"step|epoch|iter|batch|loss")
_FIGURE = re.compile(r"(?:error|fail)\w*\W{1,3}\d")
_BAR = re.compile(r"\d%\||it/s|s/it")
_COUNT = re.compile(r"[\d.]+\w?(?=/\d|it )")
# What libraries print whether or not the job gets anywhere. Native frames have names such as `c10::Error`.
_NATIVE_STACK = re.compile(r"\s*\d+: 0x|frame #\d|-+ native stack trace|exception raised from ")
_NOISE = re.compile(
    r"^\s|^\W*$|warn|^\[?[wef]\d{4} |^process \S+:$|^extension modules|^(?:current )?thread 0x"
    r"|^for simplicity, jax|^\d+\+\d+ records |^\d+ bytes .*copied"
)
_TRACKER = re.compile(r"wandb:|comet |\[neptune\]|clearml|swanlab:|.{1,2} view (?:run|experiment) ")
_GOODBYE = re.compile(
    r"terminat|signal|exit|shut|clean(?:ing|ed)? ?up|killing|stopping|closing|destroy|tear(?:ing)? ?down"
    r"|giving up|bye\b|\bsync|upload|flush|\bsav(?:ing|ed)|tracker|hydra_full_error"
)
_ALWAYS = -1
_ZEROS = str.maketrans("123456789", "0" * 9)  # most lines differ only in numbers, and are then judged once


class Line(NamedTuple):
    """A line that is no part of any error."""

    time: float
    stream: int
    position: int
    shape: str  # its words, without its numbers
    is_progress: bool
    is_bar: bool
    reached: str  # how far a bar has come
    is_goodbye: bool
    says_recovered: bool


class Tail:
    """The last errors and other lines, each in order."""

    def __init__(self, lines: list[OutputLine]) -> None:
        self.lines = lines
        self._errors: list[ErrorMessage] = []
        self._others: list[Line] = []
        self._shapes: dict[str, list[Line]] = defaultdict(list)
        readers: dict[tuple[int, str], TracebackReader] = defaultdict(lambda: TracebackReader(self._errors))
        previous: dict[tuple[int, str], Line] = {}
        for position, line in enumerate(lines):
            key, other = (line.stream, line.writer.labels), _other(position, line)
            is_a_launchers = bool(LAUNCHERS_LINE.search(line.text))
            is_work = other.says_recovered or (self._is_routine(other, position) and bool(line.text.strip()))
            before, previous[key] = previous.get(key), other
            was_excused = bool(before and before.says_recovered and _is_same_instant(before.time, line.time))
            if not readers[key].take(position, line, is_work or is_a_launchers, was_excused):
                self._sort(line, other, is_a_launchers)
        self.errors = sorted((it for it in self._errors if it.headline), key=lambda it: it.position)
        self._times = [line.time for line in lines]
        self._positions = [line.position for line in self._others]

    def position_at(self, time: float) -> int:
        """Of the last line that had arrived by then."""
        return bisect_right(self._times, time) - 1

    def between(self, start: int, end: int | None = None) -> list[Line]:
        """The lines that are no errors, after one position and up to another."""
        last = None if end is None else bisect_right(self._positions, end)
        return self._others[bisect_right(self._positions, start) : last]

    def work_in(self, lines: list[Line], since: int) -> list[Line]:
        """Those that show the job at the work that it did before that position, or at work of that kind.

        A line that it had never printed before shows nothing, since a job says new things as it leaves.
        """
        # A bar is drawn again as it is closed, by every rank, so it counts only where it moves.
        moves = {(line.shape, line.reached) for line in lines if line.is_bar}
        said = [line.shape for line in lines if not (line.is_goodbye or line.is_bar)]
        counts = Counter(said + [shape for shape, _ in moves])
        is_a_lot = sum(counts.values()) > thresholds.MAX_GOODBYE_LINES

        def is_work(line: Line) -> bool:
            repeats = counts[line.shape] >= thresholds.ROUTINE_LINES
            if line.is_bar:
                return repeats and (self._is_routine(line, since) or bool(_TRAINING.search(line.shape)))
            is_a_new_loop = repeats and (is_a_lot or bool(_TRAINING.search(line.shape)))
            return self._is_routine(line, since) or is_a_new_loop

        return list(filter(is_work, lines))

    def main_work(self, work: list[Line], since: int) -> list[Line]:
        """Where the job prints its steps, only those. A heartbeat may go on as the job leaves."""
        earlier = (shape for shape, alike in self._shapes.items() if self._is_routine(alike[0], since))
        if any(_TRAINING.search(shape) for shape in earlier):
            return [line for line in work if _TRAINING.search(line.shape) and not line.is_goodbye]
        return work

    def usual_silence(self, position: int, time: float) -> float | None:
        """The longest gap among the last lines of work before that moment, if it printed any regularly."""
        routine = (
            line.time
            for line in reversed(self.between(_ALWAYS, position))
            if self._is_routine(line, position) and len(self._shapes[line.shape]) >= thresholds.ROUTINE_LINES
        )
        times = [time, *(then for then, _ in zip(routine, range(thresholds.USUAL_SILENCE_LINES)))]
        return max((later - earlier for later, earlier in zip(times, times[1:])), default=None)

    def _is_routine(self, line: Line, position: int) -> bool:
        """Whether it tells of a step, or is of a shape that had been printed twice before that position."""
        alike = self._shapes.get(line.shape, ())
        return line.is_progress or (len(alike) > 1 and alike[1].position <= position)

    def _sort(self, line: OutputLine, other: Line, is_a_launchers: bool) -> None:
        text = line.text.lower()
        if _NATIVE_STACK.match(text):
            return
        complains = _complains(text.translate(_ZEROS))
        if is_a_launchers or (complains and not other.says_recovered and not other.is_bar):
            headline, where = line.text.strip(), (line.time, line.stream, other.position, line.writer)
            self._errors.append(ErrorMessage(*where, headline, [line.text]))
            self._errors[-1].is_envelope = text.startswith("terminate called after")
        elif _TRACKER.match(text):
            self._others.append(other._replace(is_goodbye=True, says_recovered=False))
        elif other.says_recovered or other.is_progress or other.is_bar or not _NOISE.search(text):
            self._others.append(other)
            self._shapes[other.shape].append(other)


@cached
def tail_of(node: NodeModel) -> Tail:
    recording = node.recording
    chunks = recording.output(thresholds.OUTPUT_TAIL_SEGMENTS).read() if recording.folder.is_dir() else ()
    tail = Tail(last_lines(chunks))
    if is_shared(node):
        failed = (it.ended for it in node.processes.values() if it.ended is not None and it.status != 0)
        ends = [*sorted(failed), math.inf]
        tail.errors = [
            it
            for it in tail.errors
            for ended in [ends[bisect_right(ends, it.time - thresholds.SAME_INSTANT_SECONDS)]]
            if ended - it.time <= thresholds.AT_ONCE_SECONDS
        ]
    return tail


def is_shared(node: NodeModel) -> bool:
    """Whether others wrote to the job's file. An error is then the job's only just before a failure."""
    return any(it.subject == OWN_LINES_SUBJECT for it in node.events(Unobserved))


class _Traits(NamedTuple):
    shape: str
    is_progress: bool
    is_bar: bool
    is_goodbye: bool
    says_recovered: bool


def _other(position: int, line: OutputLine) -> Line:
    text = line.text[: thresholds.MAX_QUOTE_CHARACTERS].lower()
    shape, is_progress, is_bar, *rest = _traits(text.translate(_ZEROS))
    reached = count[0] if is_bar and (count := _COUNT.search(text)) else ""
    return Line(line.time, line.stream, position, shape, is_progress, is_bar, reached, *rest)


@lru_cache
def _traits(text: str) -> _Traits:
    is_bar = bool(_BAR.search(text))
    # A bar is known by its description, since the rest of it changes as it fills.
    shape = " ".join(re.sub(r"\w*\d\w*|\W", " ", text.partition("%")[0] if is_bar else text).split())
    return _Traits(
        f"{shape}%" if is_bar else shape,
        bool(_PROGRESS.match(text)),
        is_bar,
        bool(_GOODBYE.search(text)),
        len(text) < thresholds.MAX_RECOVERY_CHARACTERS and bool(_RECOVERY.search(text)),
    )


@lru_cache
def _complains(text: str) -> bool:
    return bool(_COMPLAINT.search(_FIGURE.sub("", text) if _TRAINING.search(text) else text))


def _is_same_instant(earlier: float, later: float) -> bool:
    return later - earlier <= thresholds.SAME_INSTANT_SECONDS
