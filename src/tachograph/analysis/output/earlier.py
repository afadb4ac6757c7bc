"""The earlier error that a later one only follows from."""

from __future__ import annotations

import re
import signal

from tachograph.analysis import thresholds
from tachograph.analysis.node import NodeModel
from tachograph.analysis.output import recovery, reports
from tachograph.analysis.output.messages import ErrorMessage
from tachograph.analysis.output.tail import tail_of

GPU_ERROR = r"CUDA|NCCL|cuDNN|CU(?:BLAS|DNN|SPARSE|SOLVER|FFT)"
_DEVICE_ASSERTION = re.compile(r"block: \[.*thread: \[.*Assertion ")
_OF_NCCL = re.compile(r"ProcessGroup\w+\.cpp")
_WARNING = re.compile(r"(?i)warn|^\[?W\d{4} ")
# A process that is ending, or is told to, can die of these. Any other signal ends it with no last words.
_AFTER_AN_ERROR = (-signal.SIGABRT, -signal.SIGTERM)


def is_own(message: ErrorMessage) -> bool:
    """Whether it tells of trouble in the process that raised it, once it is taken out of its envelopes."""
    root = message.chain[0]
    return not (root.is_envelope or message.is_ignored or reports.is_secondary(root))


def is_device_assertion(message: ErrorMessage) -> bool:
    return not message.frames and bool(_DEVICE_ASSERTION.search(message.headline))


def device_assertion_before(node: NodeModel, message: ErrorMessage) -> ErrorMessage | None:
    """After a kernel's assertion has failed, so does every CUDA call of that process, each in its own way."""
    if not re.search(GPU_ERROR, message.chain[0].text):
        return None
    asserted = [it for it in tail_of(node).errors if is_device_assertion(it)]
    last = next((it for it in reversed(asserted) if it.time <= message.time + thresholds.EXIT_SECONDS), None)
    if last is None or _has_started_anew(node, last, message):
        return None
    is_recent = message.time - last.time <= thresholds.OTHER_RANKS_SECONDS
    return last if is_recent or not recovery.work_after(node, last, message) else None


def error_behind(node: NodeModel, later: list[ErrorMessage]) -> ErrorMessage | None:
    """The error that some secondary ones report. They are in order, and the job ended on the last."""
    last = later[-1]
    # A mere line, such as "the engine failed", may be the caption of the traceback that follows it.
    is_sure = (
        it for it in later if it.frames or reports.is_a_launchers(it) or reports.is_about_a_lost_peer(it)
    )
    first = next(is_sure, last)
    exits = [it for message in later for it in reports.exits_in(message)]
    was_struck = any(it.status and it.status < 0 and it.status not in _AFTER_AN_ERROR for it in exits)
    is_a_death = any(map(reports.reports_a_death, later))
    own = [it for it in _outermost(node) if it.position < last.position and is_own(it)]
    fatal = [it for it in own if _ended_a_worker(node, it, is_a_death)]
    if was_struck:  # only PyTorch's label proves that no handler at the top of the script printed it
        fatal = [it for it in fatal if it.writer.rank is not None]
    if fatal and _led_to(node, fatal[-1], first, is_a_death and not was_struck):
        return earliest_with(node, fatal[-1])
    if was_struck:
        return None
    # A rank that is unwinding may wait for its peers in a `finally`.
    if first.context and is_own(first.context) and reports.is_about_a_lost_peer(first):
        return first.context
    own = [it for it in own if it.position < first.position]
    logged = [it for it in own if it.frames]
    if logged and _gave_up(node, logged[-1], first, is_a_death):
        return _first_of_its_burst(logged)
    said = [it for it in own if not it.frames and not _WARNING.search(it.headline)]
    said = [it for it in said if "what():" in it.headline] or [
        it for it in said if not _OF_NCCL.search(it.text)
    ]
    is_recent = bool(said) and first.time - said[-1].time <= thresholds.EXIT_WAITING_SECONDS
    return said[-1] if is_recent and _only_waited(node, said[-1], first) else None


def is_part_of(node: NodeModel, message: ErrorMessage, later: ErrorMessage) -> bool:
    """Whether two errors that both report another's trouble are about the same."""
    if message.is_uncaught or message.has_ended_a_worker:
        return _led_to(node, message, later, reports.reports_a_death(later))
    is_recent = later.time - message.time <= thresholds.EXIT_WAITING_SECONDS
    return is_recent and not message.says_recovered and not recovery.work_after(node, message, later)


def earliest_with(node: NodeModel, message: ErrorMessage) -> ErrorMessage:
    """The first of the errors that ended several workers together."""
    earliest = message
    for other in reversed([it for it in _outermost(node) if it.position < message.position and is_own(it)]):
        if other.is_uncaught or other.has_ended_a_worker:
            is_recent = earliest.time - other.time <= thresholds.OTHER_RANKS_SECONDS
            is_a_peer = other.writer.rank is not None and other.writer.rank != earliest.writer.rank
            if not (is_recent or is_a_peer) or recovery.was_replaced(node, other.time, earliest.time):
                break
            if not (is_recent and is_a_peer) and recovery.work_after(node, other, earliest):
                break
            earliest = other
    return earliest


def _first_of_its_burst(logged: list[ErrorMessage]) -> ErrorMessage:
    """Several workers may each log an error at one moment."""
    last = logged[-1]
    burst = (it for it in logged if last.time - it.time <= thresholds.SAME_INSTANT_SECONDS)
    return next((it for it in burst if it.writer.labels != last.writer.labels), last)


def _outermost(node: NodeModel) -> list[ErrorMessage]:
    """The latest errors, without those that another was raised from."""
    errors = [it for it in tail_of(node).errors if not is_device_assertion(it)]
    tracebacks = [it for it in errors if it.frames and not it.carrier][-thresholds.MAX_MESSAGES :]
    lines = [it for it in errors if not it.frames][-thresholds.MAX_MESSAGES :]
    return sorted(tracebacks + lines, key=lambda it: it.position)


def _ended_a_worker(node: NodeModel, message: ErrorMessage, is_a_death: bool) -> bool:
    """A traceback from the top of a script may also come from a handler there, in the only process."""
    has_workers = is_a_death or bool(recovery.workers_alive(node, message.time))
    return message.has_ended_a_worker or (message.is_uncaught and has_workers)


def _led_to(node: NodeModel, fatal: ErrorMessage, report: ErrorMessage, is_a_death: bool) -> bool:
    """The job's other processes go on with their work until they notice, so work alone shows no recovery."""
    if fatal.position > report.position:
        return True
    delay, work = report.time - fatal.time, recovery.work_after(node, fatal, report)
    if not work:
        return delay <= thresholds.COLLECTIVE_MAX_SECONDS
    if work[0].says_recovered or _has_started_anew(node, fatal, report):
        return False
    worked = work[-1].time - fatal.time
    waited_longer = worked <= min(thresholds.EXIT_WAITING_SECONDS, delay - worked)
    return waited_longer or (is_a_death and delay <= thresholds.EXIT_WAITING_SECONDS)


def _gave_up(node: NodeModel, logged: ErrorMessage, report: ErrorMessage, is_a_death: bool) -> bool:
    """Whether the process that logged an error then left, or else nothing at all went on."""
    if _only_waited(node, logged, report):
        return True
    work = recovery.work_after(node, logged, report)
    if not is_a_death or logged.says_recovered or any(line.says_recovered for line in work):
        return False
    if _has_started_anew(node, logged, report):
        return False
    workers = [it for it in recovery.workers_alive(node, logged.time) if not recovery.is_a_loader(it)]
    ends = [it.ended for it in workers if it.ended is not None]
    left_after = min([report.time, *ends]) - logged.time
    # The lines of work may be its peers', but not for longer than a process takes to leave.
    if work:
        return left_after <= thresholds.EXIT_SECONDS and not _worked_on(node, logged, work[-1].position)
    return left_after <= thresholds.EXIT_WAITING_SECONDS


def _worked_on(node: NodeModel, logged: ErrorMessage, until: int) -> bool:
    """Whether the labels show that the same process printed more."""
    later = tail_of(node).between(logged.position, until)
    labels = logged.writer.labels
    return bool(labels) and any(tail_of(node).lines[it.position].writer.labels == labels for it in later)


def _only_waited(node: NodeModel, message: ErrorMessage, report: ErrorMessage) -> bool:
    return not recovery.said_more(node, message, report) and recovery.did_little_between(
        node, message.time, report.time
    )


def _has_started_anew(node: NodeModel, message: ErrorMessage, later: ErrorMessage) -> bool:
    """Whether the later error is about a process that did not exist at the earlier, as after a restart."""
    pids = [it.pid for it in reports.exits_in(later) if it.pid]
    if named := list(filter(None, (node.process_with_pid(pid, later.time) for pid in pids))):
        return all(process.started > message.time for process in named)
    return recovery.was_replaced(node, message.time, later.time)
