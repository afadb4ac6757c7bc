"""The error that a job ended on, as opposed to those it printed and recovered from."""

from __future__ import annotations

import re
import signal
from dataclasses import dataclass, field

from tachograph.common.units import GIB
from tachograph.diagnosis import messages
from tachograph.diagnosis.evidence import Evidence, remembered
from tachograph.diagnosis.messages import SAME_INSTANT, Message, Work
from tachograph.record.tables import JobTotals, Process

# Errors that only report another process's trouble.
_OF_A_DEATH = (
    r"exited unexpectedly|killed by signal|BrokenProcessPool|TerminatedWorker|ChildFailedError|ActorDied"
    r"|ProcessExitedException|CalledProcessError|WorkerCrashed|RayActorError|KilledWorker|Pin memory thread"
    r"|ConnectionReset|BrokenPipe|EOFError"
)
_SECOND_HAND = re.compile(r"(?i)timed? ?out|Connection (?:reset|closed|refused)|queue\.Empty|" + _OF_A_DEATH)
_LAUNCHER = re.compile(r"ChildFailedError|ProcessExitedException|CalledProcessError")
_LONGEST_TEARDOWN_SECONDS = 120


@dataclass(frozen=True)
class LastWords:
    final: Message | None = None
    roots: list[Message] = field(default_factory=list)  # the final message, and those that led to it
    nearby: list[Message] = field(
        default_factory=list
    )  # from its last moments, but not shown to be the cause
    last_work: float = 0  # when it last printed something ordinary

    @property
    def is_second_hand(self) -> bool:
        return self.final is not None and bool(_SECOND_HAND.search(self.final.text))

    @property
    def tells_of_a_death(self) -> bool:
        return self.final is not None and bool(re.search(_OF_A_DEATH, self.final.text))

    def quote(self, pattern: str, or_nearby: bool = False) -> str | None:
        """The line that matches. A nearby one should be asked for only with a measurement that agrees."""
        searched = self.roots + self.nearby if or_nearby else self.roots
        lines = (line for message in searched for line in message.lines)
        return next((shortened(line) for line in lines if re.search(pattern, line)), None)


def shortened(line: str) -> str:
    line = line.strip()
    return line if len(line) <= 300 else line[:299] + "…"


@remembered
def last_words(evidence: Evidence) -> LastWords:
    has_crashed = evidence.status == -signal.SIGSEGV
    if not (evidence.gave_up or has_crashed) or not evidence.recording.folder.is_dir():
        return LastWords()
    found, work = messages.split(messages.tail_lines(evidence.recording.output(last_segments=2).read()))
    work = sorted(work, key=lambda line: line.position)[-200:]
    before_parting = _without_a_scripts_parting_words(evidence, work)
    standing = [
        message
        for message in found[-200:]
        if not _is_followed_by_work(message, before_parting if message.reached_the_top else work)
    ]
    meant = [message for message in standing if not message.is_ignored]
    uncaught = [message for message in meant if message.reached_the_top]
    tracebacks = [message for message in meant if message.frames]
    final = next(iter((uncaught or tracebacks or meant)[-1:]), None)
    if final is None or has_crashed or not _ended_with(evidence, final):
        return LastWords(nearby=_last_moment(evidence, found, work))
    standing = [message for message in standing if _did_little_between(evidence, message.time, final.time)]
    roots = _chain(final, found) if final.frames else [message for message in meant if message in standing]
    if _LAUNCHER.search(final.text):
        # The other ranks go on printing until the launcher ends them.
        recent = [message for message in found if final.time - message.time < _LONGEST_TEARDOWN_SECONDS]
        first = next((message for message in recent if message.reached_the_top), final)
        roots = _chain(first, found) + roots if first is not final else standing
    elif _SECOND_HAND.search(final.text):
        roots = standing
    later = [message for message in standing if message.position > final.position]
    dated = (line.time for line in work if line.says_recovered or line.time < final.time - SAME_INSTANT)
    return LastWords(final, roots, _chain(final, found, ("cause", "context")) + later, max(dated, default=0))


def _last_moment(evidence: Evidence, found: list[Message], work: list[Work]) -> list[Message]:
    """A job that handles an error often logs it, says one more thing, and leaves."""
    return [
        message
        for message in found[-20:]
        if evidence.end - message.time < 2
        for after in [[line for line in work if line.position > message.position]]
        if len(after) <= 2 and not any(line.says_recovered for line in after)
    ]


def _without_a_scripts_parting_words(evidence: Evidence, work: list[Work]) -> list[Work]:
    """A batch script often echoes a line or two after the program that it ran has failed."""
    if not evidence.is_a_script:
        return work
    return work[:-3] + [line for line in work[-3:] if line.says_recovered or evidence.end - line.time > 0.2]


def _is_followed_by_work(message: Message, work: list[Work]) -> bool:
    for line in work:
        # Python flushes stdout just before it dies of an exception, and two pipes keep no common order.
        is_that_flush = line.stream != message.stream and line.time - message.time <= SAME_INSTANT
        if line.position > message.position and not is_that_flush:
            return True
    return False


def _chain(last: Message, found: list[Message], links: tuple[str, ...] = ("cause",)) -> list[Message]:
    """It and the exceptions that it was raised from."""
    earlier = [
        message for message in found if message.stream == last.stream and message.position < last.position
    ]
    chain = [last]
    while earlier and chain[0].link in links:
        chain.insert(0, earlier.pop())
    return chain


def _ended_with(evidence: Evidence, message: Message) -> bool:
    """Whether what followed the message was short enough to be only the way out."""
    sample = evidence.at(message.time)
    freeing = 2 + (sample.row(JobTotals).memory or 0) / GIB / 2
    threads = sum(process.threads or 1 for process in sample.rows(Process).values())
    may_wait_for_others = message.reached_the_top and threads > 1
    patience = _LONGEST_TEARDOWN_SECONDS if may_wait_for_others else freeing
    return evidence.end - message.time <= patience and _did_little_between(
        evidence, message.time, evidence.end
    )


def _did_little_between(evidence: Evidence, start: float, end: float) -> bool:
    sample = evidence.at(start)
    allowance = 2 * max(1, len(sample.rows(Process))) + (sample.row(JobTotals).memory or 0) / GIB
    return evidence.cpu_seconds(start, end) <= allowance
