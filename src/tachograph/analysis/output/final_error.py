"""The error that a job ended on, as opposed to those it printed and recovered from."""

from __future__ import annotations

import re
import signal
from dataclasses import dataclass, field

from tachograph.analysis import thresholds
from tachograph.analysis.node import NodeModel, cached
from tachograph.analysis.output.messages import ErrorMessage, Link, Quote, WorkLine, quoted, read_tail
from tachograph.common.units import GIB
from tachograph.record.tables import Process

# Errors that only report another process's trouble.
_OF_A_DEATH = (
    r"exited unexpectedly|killed by signal|BrokenProcessPool|TerminatedWorker|ChildFailedError|ActorDied"
    r"|ProcessExitedException|CalledProcessError|WorkerCrashed|RayActorError|KilledWorker|Pin memory thread"
    r"|ConnectionReset|BrokenPipe|EOFError"
)
_SECONDARY = re.compile(r"(?i)timed? ?out|Connection (?:reset|closed|refused)|queue\.Empty|" + _OF_A_DEATH)
_LAUNCHER = re.compile(r"ChildFailedError|ProcessExitedException|CalledProcessError")


@dataclass(frozen=True)
class FinalError:
    """What a job printed as it failed. It is empty for one that did not end on an error."""

    message: ErrorMessage | None = None
    roots: list[ErrorMessage] = field(default_factory=list)  # that message, and those that led to it
    # From its last moments, but not shown to be the cause:
    nearby: list[ErrorMessage] = field(default_factory=list)
    last_work: float = 0  # when it last printed something ordinary

    @property
    def is_secondary(self) -> bool:
        """Whether it only reports another process's trouble, as a time-out does."""
        return self.message is not None and bool(_SECONDARY.search(self.message.text))

    @property
    def reports_a_death(self) -> bool:
        return self.message is not None and bool(re.search(_OF_A_DEATH, self.message.text))

    def quote(self, pattern: str, or_nearby: bool = False) -> Quote | None:
        """The line that matches. A nearby one should be asked for only with a measurement that agrees."""
        searched = self.roots + self.nearby if or_nearby else self.roots
        lines = (line for message in searched for line in message.lines)
        return next((quoted(line) for line in lines if re.search(pattern, line)), None)


@cached
def final_error(node: NodeModel) -> FinalError:
    has_crashed = node.status == -signal.SIGSEGV
    if not (node.failed_by_itself or has_crashed) or not node.recording.folder.is_dir():
        return FinalError()
    found, work = read_tail(node.recording)
    work = sorted(work, key=lambda line: line.position)[-thresholds.MAX_MESSAGES :]
    before_epilogue = _without_a_scripts_epilogue(node, work)
    unrecovered = [
        message
        for message in found[-thresholds.MAX_MESSAGES :]
        if not _is_followed_by_work(message, before_epilogue if message.is_uncaught else work)
    ]
    meant = [message for message in unrecovered if not message.is_ignored]
    uncaught = [message for message in meant if message.is_uncaught]
    tracebacks = [message for message in meant if message.frames]
    final = next(iter((uncaught or tracebacks or meant)[-1:]), None)
    if final is None or has_crashed or not _ended_with(node, final):
        return FinalError(nearby=_handled_at_the_end(node, found, work))
    unrecovered = [message for message in unrecovered if _did_little_between(node, message.time, final.time)]
    roots = _chain(final, found) if final.frames else [it for it in meant if it in unrecovered]
    if _LAUNCHER.search(final.text):
        # The other ranks go on printing until the launcher ends them.
        recent = [it for it in found if final.time - it.time < thresholds.EXIT_WAITING_SECONDS]
        first = next((message for message in recent if message.is_uncaught), final)
        roots = _chain(first, found) + roots if first is not final else unrecovered
    elif _SECONDARY.search(final.text):
        roots = unrecovered
    later = [message for message in unrecovered if message.position > final.position]
    before = final.time - thresholds.SAME_INSTANT_SECONDS
    last_work = max((line.time for line in work if line.says_recovered or line.time < before), default=0)
    return FinalError(final, roots, _chain(final, found, ("cause", "context")) + later, last_work)


def _handled_at_the_end(
    node: NodeModel, found: list[ErrorMessage], work: list[WorkLine]
) -> list[ErrorMessage]:
    """The errors that a job logged just before it left, with hardly a word more."""
    return [
        message
        for message in found[-thresholds.MAX_HANDLED_ERRORS :]
        if node.end - message.time < thresholds.HANDLED_ERROR_SECONDS
        for after in [[line for line in work if line.position > message.position]]
        if len(after) <= thresholds.HANDLED_ERROR_LINES and not any(line.says_recovered for line in after)
    ]


def _without_a_scripts_epilogue(node: NodeModel, work: list[WorkLine]) -> list[WorkLine]:
    """The lines of work, less what a batch script echoes after the program that it ran has failed."""
    if not node.is_a_script:
        return work
    earlier, last = work[: -thresholds.EPILOGUE_LINES], work[-thresholds.EPILOGUE_LINES :]
    return earlier + [
        it for it in last if it.says_recovered or node.end - it.time > thresholds.EPILOGUE_SECONDS
    ]


def _is_followed_by_work(message: ErrorMessage, work: list[WorkLine]) -> bool:
    for line in work:
        # Python flushes stdout just before it dies of an exception, and two pipes keep no common order.
        is_same_instant = line.time - message.time <= thresholds.SAME_INSTANT_SECONDS
        if line.position > message.position and not (is_same_instant and line.stream != message.stream):
            return True
    return False


def _chain(
    last: ErrorMessage, found: list[ErrorMessage], links: tuple[Link, ...] = ("cause",)
) -> list[ErrorMessage]:
    """An exception, after those that it was raised from."""
    earlier = [it for it in found if it.stream == last.stream and it.position < last.position]
    chain = [last]
    while earlier and chain[0].link in links:
        chain.insert(0, earlier.pop())
    return chain


def _ended_with(node: NodeModel, message: ErrorMessage) -> bool:
    """Whether what followed the message was short enough to be only the way out."""
    sample = node.at(message.time)
    freeing = thresholds.EXIT_SECONDS + thresholds.EXIT_SECONDS_PER_GIB * sample.memory_seen / GIB
    threads = sum(process.threads or 1 for process in sample.rows(Process).values())
    may_wait_for_others = message.is_uncaught and threads > 1
    allowed = thresholds.EXIT_WAITING_SECONDS if may_wait_for_others else freeing
    return node.end - message.time <= allowed and _did_little_between(node, message.time, node.end)


def _did_little_between(node: NodeModel, start: float, end: float) -> bool:
    sample = node.at(start)
    allowed = (
        thresholds.EXIT_CPU_SECONDS_PER_PROCESS * max(1, len(sample.rows(Process)))
        + thresholds.EXIT_CPU_SECONDS_PER_GIB * sample.memory_seen / GIB
    )
    return node.cpu_seconds(start, end) <= allowed
