"""Workers that were ended by a signal, and whether such a death is what failed the job."""

from __future__ import annotations

import math
import re
import signal
from typing import NamedTuple

from tachograph.diagnosis.evidence import Evidence, remembered
from tachograph.diagnosis.last_words import last_words
from tachograph.record.metrics import TOP_PROCESS
from tachograph.record.run import ProcessInfo

CRASH_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT, signal.SIGSYS)

_AT_ONCE_SECONDS = 3
_NOTICED_SECONDS = 60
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
    signal: int
    process: ProcessInfo | None  # unknown if it was too brief to be sampled


@remembered
def reported_deaths(evidence: Evidence) -> list[Death]:
    """Those that the job's own last words tell of."""
    # Before its root cause, torchrun lists the ranks that it has ended itself.
    texts = (it.text.rpartition("Root Cause (first observed")[2] for it in last_words(evidence).roots)
    lines = [line for text in texts for line in text.split("\n")]
    matches = [found for line in lines for pattern in _REPORTS if (found := re.search(pattern, line))]
    return [
        Death(_SIGNALS[found["signal"]], evidence.process_with_pid(int(pid), evidence.end) if pid else None)
        for found in matches
        for pid in [found.groupdict().get("pid")]
        if found["signal"] in _SIGNALS
    ]


def failed_the_job(evidence: Evidence, time: float, number: int) -> bool:
    """Whether the job failed because a worker was ended, at `time`, by that signal."""
    if evidence.status == -number and evidence.top and is_wrapper(evidence.top):
        return evidence.is_at_the_end(time)
    if evidence.status == -number and evidence.end - time <= _AT_ONCE_SECONDS:
        return True
    if not evidence.gave_up:
        return False
    words = last_words(evidence)
    delay = (words.final.time if words.final else evidence.end) - time
    # A time-out may be about anything, once the job has gone on with its work.
    went_on = words.last_work > time and delay > _AT_ONCE_SECONDS and not words.tells_of_a_death
    if evidence.status == 128 + number or (words.is_second_hand and not went_on):
        # A pool waits for a dead worker until its time-out, doing nothing.
        was_idle = evidence.was_sampled_to_the_end and evidence.cpu_seconds(time, evidence.end) < 0.05 * delay
        return delay <= _NOTICED_SECONDS or was_idle
    return delay <= _AT_ONCE_SECONDS and (not words.final or bool(_ABOUT_A_WORKER.search(words.final.text)))


@remembered
def fatal_death(evidence: Evidence) -> Death | None:
    """The signal that ended the top process, or else the one that ended a worker and so failed the job."""
    status = evidence.status or 0
    death = Death(-status, evidence.top) if status < 0 else _of_a_worker(evidence)
    return death and _at_its_origin(evidence, death)


def is_wrapper(process: ProcessInfo) -> bool:
    return process.name in _WRAPPERS


def _at_its_origin(evidence: Evidence, death: Death) -> Death:
    """A process that only passed on its child's signal is not the victim."""
    parent, is_crash = death.process, death.signal in CRASH_SIGNALS
    if parent is None or any(event["pid"] == parent.pid for event in evidence.events("kernel_crash")):
        return death
    if any(event["number"] == death.signal for event in evidence.events("signal")):
        return death  # it came from outside
    ended = parent.ended or evidence.end
    children = [child for child in evidence.processes.values() if child.parent == parent.id]
    for child in reversed(children):
        ended_first = (child.last_seen or 0) <= ended <= (child.ended or -math.inf) + _AT_ONCE_SECONDS
        # Before Linux 6.15 its status is seldom known. Nobody sends a whole group the signal of a crash.
        fits = (None, -death.signal) if is_wrapper(parent) else (-death.signal,) if is_crash else ()
        if child.id > parent.id and ended_first and child.status in fits:
            return _at_its_origin(evidence, Death(death.signal, child))
    return Death(death.signal, None) if is_wrapper(parent) and is_crash else death


def _of_a_worker(evidence: Evidence) -> Death | None:
    reported, final = reported_deaths(evidence), last_words(evidence).final
    told = {death.signal for death in reported}
    workers = [process for key, process in evidence.processes.items() if key != TOP_PROCESS]
    seen = [
        Death(-process.status, process)
        for process in sorted(workers, key=lambda process: process.ended or 0, reverse=True)
        if process.ended is not None and process.status is not None and process.status < 0
        # A job ends its own workers with SIGTERM and SIGKILL, so those need more than timing.
        if -process.status in (*CRASH_SIGNALS, *told) or evidence.status == 128 - process.status
        if (process.last_seen or 0) <= (final.time if final else evidence.end)
        if failed_the_job(evidence, process.ended, -process.status)
    ]
    named = [death for death in reported if death.process]
    credible = [
        death
        for death in reported
        if last_words(evidence).is_second_hand or evidence.status == 128 + death.signal
    ]
    return next(iter([death for death in named if death in credible] + seen + credible), None)
