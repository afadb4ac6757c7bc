"""Processes that were ended by a signal, and whether such a death is what failed the job."""

from __future__ import annotations

import re
import signal
from typing import NamedTuple

from tachograph.analysis import thresholds
from tachograph.analysis.node import NodeModel, cached
from tachograph.analysis.output.final_error import final_error
from tachograph.common.errors import exit_code_for
from tachograph.record.events import KernelCrash, SignalReceived
from tachograph.record.metrics import TOP_PROCESS
from tachograph.record.run import ProcessInfo

CRASH_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT, signal.SIGSYS)

# They wait for one child, and then end themselves with whatever signal ended it.
_WRAPPERS = ("timeout", "sudo", "unshare", "nsenter", "strace", "ltrace")
_ABOUT_A_WORKER = re.compile(r"(?i)worker|child|process|rank|exit|kill|died|signal|AssertionError|137|-9\b")
_REPORTS = (
    r"DataLoader worker \(pid (?P<pid>\d+)\) is killed by signal: (?P<signal>[A-Za-z ]+)",
    r"Signal \d+ \((?P<signal>SIG\w+)\) received by PID (?P<pid>\d+)",
    r"(?:died with <Signals\.|terminated with signal )(?P<signal>SIG\w+)",
    r"(?:line \d+: +(?P<pid>\d+) |^)"
    r"(?P<signal>Killed|Segmentation fault|Bus error|Illegal instruction|Aborted)\b",
)
_SIGNALS = {
    **{found.name: found.value for found in signal.Signals},
    "Killed": signal.SIGKILL,
    "Segmentation fault": signal.SIGSEGV,
    "Bus error": signal.SIGBUS,
    "Illegal instruction": signal.SIGILL,
    "Floating point exception": signal.SIGFPE,
    "Aborted": signal.SIGABRT,
}


class Death(NamedTuple):
    """The end of a process by a signal."""

    signal: int
    process: ProcessInfo | None  # unknown if it was too brief to be sampled


@cached
def reported_deaths(node: NodeModel) -> list[Death]:
    """The deaths that the job's final error tells of."""
    # Before its root cause, torchrun lists the ranks that it has ended itself.
    texts = (it.text.rpartition("Root Cause (first observed")[2] for it in final_error(node).roots)
    lines = [line for text in texts for line in text.split("\n")]
    matches = [found for line in lines for pattern in _REPORTS if (found := re.search(pattern, line))]
    return [
        Death(_SIGNALS[found["signal"]], node.process_with_pid(int(pid), node.end) if pid else None)
        for found in matches
        for pid in [found.groupdict().get("pid")]
        if found["signal"] in _SIGNALS
    ]


def failed_the_job(node: NodeModel, time: float, number: int) -> bool:
    """Whether the job failed because a worker was ended, at `time`, by that signal."""
    if node.status == -number and node.top and is_wrapper(node.top):
        return node.is_at_the_end(time)
    if node.status == -number and node.end - time <= thresholds.AT_ONCE_SECONDS:
        return True
    if not node.failed_by_itself:
        return False
    error = final_error(node)
    delay = (error.message.time if error.message else node.end) - time
    is_at_once = delay <= thresholds.AT_ONCE_SECONDS
    # A time-out may be about anything, once the job has gone on with its work.
    went_on = error.last_work > time and not is_at_once and not error.reports_a_death
    if node.status == exit_code_for(number) or (error.is_secondary and not went_on):
        only_waited = node.cpu_seconds(time, node.end) < thresholds.WAITING_CORE_SHARE * delay
        return delay <= thresholds.NOTICED_SECONDS or (node.was_sampled_to_the_end and only_waited)
    return is_at_once and (not error.message or bool(_ABOUT_A_WORKER.search(error.message.text)))


@cached
def fatal_death(node: NodeModel) -> Death | None:
    """The signal that ended the top process, or else the one that ended a worker and so failed the job."""
    status = node.status
    death = Death(-status, node.top) if status is not None and status < 0 else _of_a_worker(node)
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
    seen = [
        death
        for time, death in sorted(signalled, key=lambda pair: pair[0], reverse=True)
        # A job ends its own workers with SIGTERM and SIGKILL, so those need more than timing.
        if death.signal in (*CRASH_SIGNALS, *told) or node.status == exit_code_for(death.signal)
        if failed_the_job(node, time, death.signal)
    ]
    credible = [it for it in reported if error.is_secondary or node.status == exit_code_for(it.signal)]
    return next(iter([death for death in credible if death.process] + seen + credible), None)
