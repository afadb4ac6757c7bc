"""Processes that were ended by a signal, and whether such a death is what failed the job."""

from __future__ import annotations

import re
import signal
from typing import NamedTuple

from tachograph.analysis import thresholds
from tachograph.analysis.node import NodeModel, cached
from tachograph.analysis.output import recovery, reports
from tachograph.analysis.output.final_error import final_error
from tachograph.analysis.output.messages import ErrorMessage
from tachograph.common.errors import exit_code_for
from tachograph.record.events import KernelCrash, SignalReceived
from tachograph.record.metrics import TOP_PROCESS
from tachograph.record.run import ProcessInfo

CRASH_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT, signal.SIGSYS)

# They wait for one child, and then end themselves with whatever signal ended it.
_WRAPPERS = ("timeout", "sudo", "unshare", "nsenter", "strace", "ltrace")
_EXIT_CODES = 256
_ABOUT_A_WORKER = re.compile(r"(?i)worker|child|process|rank|exit|kill|died|signal|AssertionError|137|-9\b")


class Death(NamedTuple):
    """The end of a process by a signal."""

    signal: int
    process: ProcessInfo | None  # unknown if it was too brief to be sampled


@cached
def reported_deaths(node: NodeModel) -> list[Death]:
    """The deaths that the job's final error tells of."""
    return [
        Death(-it.status, node.process_with_pid(it.pid, node.end) if it.pid else None)
        for it in final_error(node).exits
        if it.status and it.status < 0
    ]


def is_reported(node: NodeModel, process: ProcessInfo | None) -> bool:
    """Whether the errors that the job ended on name that process as one that had ended."""
    return process is not None and any(it.pid == process.pid for it in final_error(node).exits)


def failed_the_job(node: NodeModel, time: float, number: int, process: ProcessInfo | None) -> bool:
    """Whether the job failed because a worker was ended, at `time`, by that signal.

    What counts is what the job did until it noticed, and never how long it then took to shut down.
    """
    if node.status == -number and node.top and is_wrapper(node.top):
        return node.is_at_the_end(time)
    if node.status == -number and node.end - time <= thresholds.AT_ONCE_SECONDS:
        return True
    error = final_error(node)
    if not (node.failed_by_itself or error.message):
        return False
    first = error.first
    is_later = first is not None and _came_after(first, time, process)
    was_failing = first is not None and is_later and recovery.is_fatal(first)
    if is_reported(node, process):
        return not (was_failing and error.is_explained)
    errors = [it for it in error.roots if not _came_after(it, time, process)]
    return not was_failing and _was_the_reason(node, time, number, errors)


def _came_after(message: ErrorMessage, time: float, process: ProcessInfo | None) -> bool:
    """Whether a death is sure to have come after a message. On a busy machine, its time may be very late."""
    if process and process.last_seen is not None:
        return process.seen_after(message.time + thresholds.DYING_SECONDS)
    return time > message.time + thresholds.TEARDOWN_SECONDS


def _was_the_reason(node: NodeModel, time: float, number: int, errors: list[ErrorMessage]) -> bool:
    """For a death that nothing names. `errors` are those that the job ended on, from about then."""
    error, noticed = final_error(node), min(errors, key=lambda it: it.position, default=None)
    delay = (noticed.time if noticed else node.end) - time
    is_at_once = delay <= thresholds.AT_ONCE_SECONDS
    is_in_status = _is_in_status(node, number)
    first = error.first
    is_its_own = first in errors and error.is_explained and not is_in_status
    if first and is_its_own and (recovery.is_fatal(first) or not error.is_secondary):
        return is_at_once and bool(_ABOUT_A_WORKER.search(first.text))
    if is_at_once:
        return True
    tells_of_a_death = is_in_status or any(map(reports.reports_a_death, errors))
    if recovery.work_since(node, time, noticed):
        # The others work on until they notice. A time-out may then be about anything.
        names_another = any(it.pid for it in error.exits) and not is_in_status
        return tells_of_a_death and not names_another and delay <= thresholds.NOTICED_SECONDS
    if tells_of_a_death:
        return delay <= thresholds.EXIT_MAX_SECONDS or _only_waited(node, time, delay)
    if errors:
        return delay <= thresholds.NOTICED_SECONDS or _only_waited(node, time, delay)
    return delay <= thresholds.EXIT_WAITING_SECONDS and not recovery.went_on_since(node, time)


def _is_in_status(node: NodeModel, number: int) -> bool:
    """A shell passes on a signal as 128 more, and Python's `sys.exit(child.exitcode)` as its negative."""
    return node.status in (exit_code_for(number), -number % _EXIT_CODES)


def _only_waited(node: NodeModel, time: float, seconds: float) -> bool:
    used = node.cpu_seconds(time, time + seconds)
    return node.was_sampled_to_the_end and used < thresholds.WAITING_CORE_SHARE * seconds


@cached
def fatal_death(node: NodeModel) -> Death | None:
    """The signal that ended the top process, or else the one that ended a worker and so failed the job."""
    status, error = node.status, final_error(node)
    ended_itself = status == -signal.SIGKILL and error.message is not None
    is_of_top = status is not None and status < 0 and not ended_itself
    death = Death(-status, node.top) if status and is_of_top else _of_a_worker(node)
    # A runtime aborts when its threads are left running, and a rank when its peer has gone.
    raised = error.first and error.first.frames and (error.first.is_uncaught or error.is_secondary)
    if death and death.signal == signal.SIGABRT and (error.assertion or (error.is_explained and raised)):
        return None
    return death and _at_its_origin(node, death)


def is_wrapper(process: ProcessInfo) -> bool:
    return process.name in _WRAPPERS


def was_sent(node: NodeModel, number: int) -> bool:
    """Whether that signal came from outside the job."""
    return any(event.number == number for event in node.events(SignalReceived))


def _at_its_origin(node: NodeModel, death: Death) -> Death:
    """The same death, of the child whose signal the process only passed on, if there is one."""
    parent, is_crash = death.process, death.signal in CRASH_SIGNALS
    if parent is None or any(crash.pid == parent.pid for crash in node.events(KernelCrash)):
        return death
    if was_sent(node, death.signal):
        return death
    ended = parent.ended or node.end
    # Before Linux 6.15 a child's status is seldom known. Nobody sends a whole group the signal of a crash.
    fits = (None, -death.signal) if is_wrapper(parent) else (-death.signal,) if is_crash else ()
    for child in reversed([child for child in node.processes.values() if child.parent == parent.id]):
        ended_just_before = bool(child.ended and ended <= child.ended + thresholds.AT_ONCE_SECONDS)
        if (
            child.id > parent.id
            and ended_just_before
            and not child.seen_after(ended)
            and child.status in fits
        ):
            return _at_its_origin(node, Death(death.signal, child))
    return Death(death.signal, None) if is_wrapper(parent) and is_crash else death


def _of_a_worker(node: NodeModel) -> Death | None:
    reported, error = reported_deaths(node), final_error(node)
    told = {death.signal for death in reported}
    signalled = [
        (process.ended, Death(-process.status, process))
        for key, process in node.processes.items()
        if key != TOP_PROCESS and process.ended is not None and process.status and process.status < 0
        if not process.seen_after(error.message.time if error.message else node.end)
    ]
    suspects = [
        (time, death)
        for time, death in sorted(signalled, key=lambda pair: pair[0], reverse=True)
        # A job ends its own workers with SIGTERM and SIGKILL, so those need more than timing.
        if death.signal in (*CRASH_SIGNALS, *told) or _is_in_status(node, death.signal)
    ][: thresholds.MAX_DEATHS]
    seen = [death for time, death in suspects if failed_the_job(node, time, death.signal, death.process)]
    credible = [it for it in reported if error.is_secondary or node.status == exit_code_for(it.signal)]
    return next(iter([death for death in credible if death.process] + seen + credible), None)
