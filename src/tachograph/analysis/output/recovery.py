"""Whether a job got over some trouble. It did if it went back to its work, however long it took to leave."""

from __future__ import annotations

from tachograph.analysis import thresholds
from tachograph.analysis.node import NodeModel
from tachograph.analysis.output.messages import ErrorMessage
from tachograph.analysis.output.reports import is_a_launchers
from tachograph.analysis.output.tail import Line, is_shared, tail_of
from tachograph.common.units import GIB
from tachograph.record.run import ProcessInfo
from tachograph.record.tables import Process

_UNCAUGHT_STATUS = 1  # Python's
_STDOUT = 1


def is_fatal(message: ErrorMessage) -> bool:
    """Whether its kind says that a program was ending."""
    return message.is_uncaught or (not message.frames and is_a_launchers(message))


def work_after(node: NodeModel, message: ErrorMessage, until: ErrorMessage | None = None) -> list[Line]:
    """The lines that show work after an error. A handler's word that it goes on comes first, or is none."""
    tail, lines = tail_of(node), _lines_after(node, message, until)
    work = tail.work_in(lines, message.position)
    if message.is_uncaught:
        work = tail.main_work(work, message.position)
        # One line may come from an exit handler, or from the queue of a logger.
        work = work if len(work) > 1 or any(line.is_progress for line in work) else []
    return [line for line in lines[:1] if line.says_recovered] + work


def work_since(node: NodeModel, time: float, until: ErrorMessage | None = None) -> list[Line]:
    """The same, after a moment such as that of a kill."""
    tail = tail_of(node)
    since = tail.position_at(time + thresholds.SAME_INSTANT_SECONDS)
    lines = tail.between(since, until.position if until else None)
    if until:  # Python flushes stdout just before it prints the error that it dies of
        lines = [line for line in lines if until.time - line.time > thresholds.SAME_INSTANT_SECONDS]
    work = tail.work_in(lines, since)
    return [line for line in lines if line.says_recovered] + work


def went_on_since(node: NodeModel, time: float) -> bool:
    """Whether it said anything but a goodbye after that moment, or started a worker like one that ended."""
    tail = tail_of(node)
    lines = tail.between(tail.position_at(time + thresholds.SAME_INSTANT_SECONDS))
    return any(not (line.is_goodbye or line.is_bar) for line in lines) or was_replaced(node, time, node.end)


def was_replaced(node: NodeModel, start: float, end: float) -> bool:
    """Whether a process took the place of one that had ended: it has the same parent and the same name."""
    lag = thresholds.PROBE_LAG_SECONDS
    ended = {
        (it.parent, it.name)
        for it in workers_alive(node, start)
        if it.ended is not None and it.ended <= end + lag and not is_a_loader(it)
    }
    return any(start < it.started < end and (it.parent, it.name) in ended for it in node.processes.values())


def workers_alive(node: NodeModel, time: float) -> list[ProcessInfo]:
    """The processes below the top one, and the top one if it is a rank."""
    return [
        process
        for process in node.processes.values()
        if process is not node.top or process.rank is not None
        if process.started <= time
        if process.ended is None or process.ended >= time - thresholds.SAME_INSTANT_SECONDS
    ]


def is_a_loader(process: ProcessInfo) -> bool:
    """Such a worker comes and goes with each epoch, and has the rank of the process that it serves."""
    return process.name == "pt_data_worker"


def said_more(node: NodeModel, message: ErrorMessage, until: ErrorMessage | None = None) -> bool:
    """Whether anything but a goodbye followed. After an error that was caught, that may well be work."""
    lines = _lines_after(node, message, until)
    is_new = any(line.says_recovered or not (line.is_goodbye or line.is_bar) for line in lines)
    return is_new or bool(tail_of(node).work_in(lines, message.position))


def ended_with(node: NodeModel, message: ErrorMessage) -> bool:
    """Whether all that followed the message was the job's way out."""
    delay = node.end - message.time
    if is_shared(node):  # the lines after it may be anyone's
        return delay <= thresholds.AT_ONCE_SECONDS
    if is_fatal(message):
        is_confirmed = node.status == _UNCAUGHT_STATUS or is_a_launchers(message)
        longest = thresholds.EXIT_MAX_SECONDS if is_confirmed else thresholds.EXIT_WAITING_SECONDS
        return delay <= longest and not work_after(node, message)
    if _ended_a_process(message):
        return delay <= thresholds.EXIT_WAITING_SECONDS and not work_after(node, message)
    if said_more(node, message):
        return False
    if ended_at_once(node, message):
        return True
    said_goodbye = any(line.is_goodbye for line in _lines_after(node, message, None))
    gave_up = (
        bool(message.frames) and not message.says_recovered and (said_goodbye or fell_silent(node, message))
    )
    return gave_up and delay <= thresholds.EXIT_WAITING_SECONDS


def fell_silent(node: NodeModel, message: ErrorMessage) -> bool:
    """Whether its work was overdue by the end. Silence shows nothing in a job that is silent at its work."""
    usual = tail_of(node).usual_silence(message.position, message.time)
    return usual is not None and node.end - message.time > thresholds.STOPPED_SILENCE_RATIO * usual


def ended_at_once(node: NodeModel, message: ErrorMessage) -> bool:
    held = node.at(message.time).memory_seen
    allowed = thresholds.EXIT_SECONDS + thresholds.EXIT_SECONDS_PER_GIB * held / GIB
    return node.end - message.time <= allowed and did_little_between(node, message.time, node.end)


def did_little_between(node: NodeModel, start: float, end: float) -> bool:
    sample = node.at(start)
    allowed = (
        thresholds.EXIT_CPU_SECONDS_PER_PROCESS * max(1, len(sample.rows(Process)))
        + thresholds.EXIT_CPU_SECONDS_PER_GIB * sample.memory_seen / GIB
    )
    return node.cpu_seconds(start, end) <= allowed


def _ended_a_process(message: ErrorMessage) -> bool:
    return message.has_ended_a_worker and message.frames[0].file.endswith("process.py")


def _lines_after(node: NodeModel, message: ErrorMessage, until: ErrorMessage | None) -> list[Line]:
    """Without what was printed before the error, and only arrived after it."""
    lines = tail_of(node).between(message.position, until.position if until else None)
    if message.is_uncaught and _flushes_at_exit(message):
        # All that was in the buffer arrives at once, after the exit handlers have run.
        flushed_at = max((line.time for line in lines if line.stream == _STDOUT), default=None)
        lines = [line for line in lines if (line.stream, line.time) != (_STDOUT, flushed_at)]
    # Two streams keep no common order.
    return [
        line
        for line in lines
        if line.time - message.time > thresholds.SAME_INSTANT_SECONDS
        or line.stream == message.stream
        or (line.says_recovered and not message.is_uncaught)
    ]


def _flushes_at_exit(message: ErrorMessage) -> bool:
    """Python flushes stdout before the traceback of a script, but not of `-m`."""
    return message.frames[0].function == "_run_module_as_main"
