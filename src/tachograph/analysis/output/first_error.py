"""The error with which a node's trouble began, also where the job did not end on it."""

from __future__ import annotations

import re

from tachograph.analysis import thresholds
from tachograph.analysis.node import NodeModel, cached
from tachograph.analysis.output import earlier, recovery, reports
from tachograph.analysis.output.final_error import final_error
from tachograph.analysis.output.messages import ErrorMessage
from tachograph.analysis.output.tail import tail_of
from tachograph.analysis.run import RunModel
from tachograph.record.events import SignalReceived, TornDown
from tachograph.record.frames import Stack, frame_at

_DUMP = re.compile(r"(?:Current thread 0x\w+.*|Stack) \(most recent call first\):")
_DUMPED_FRAME = re.compile(r'  File "(.*)", line (\d{1,9}) in (\S+)')


@cached
def first_error(node: NodeModel) -> ErrorMessage | None:
    """The earliest error that led to the end, out of its envelopes. A launcher's own is none."""
    first = error_before_teardown(node) or final_error(node).first
    root = first.chain[0] if first else None
    return None if root is None or reports.is_a_launchers(root) else root


@cached
def error_before_teardown(node: NodeModel) -> ErrorMessage | None:
    """The uncaught error of a node that hung on its way out, and was ended after another had failed."""
    teardown = node.recording.first(TornDown)
    if teardown is None:
        return None
    tail = tail_of(node)
    until = tail.position_at(teardown.time)
    for message in tail.errors[-thresholds.MAX_MESSAGES :]:
        is_recent = 0 < teardown.time - message.time < thresholds.COLLECTIVE_MAX_SECONDS
        if message.is_uncaught and not message.is_ignored and is_recent:
            work = [line for line in recovery.work_after(node, message) if line.position <= until]
            if all(line.time - message.time <= thresholds.OTHER_RANKS_SECONDS for line in work):
                return message.outwards[-1]
    return None


def error_before_hanging(node: NodeModel) -> ErrorMessage | None:
    """The uncaught error after which the job's work stopped, though it never exited by itself."""
    uncaught = [it for it in tail_of(node).errors if it.is_uncaught and not it.carrier and earlier.is_own(it)]
    if (
        not uncaught
        or recovery.work_after(node, uncaught[-1])
        or not recovery.fell_silent(node, uncaught[-1])
    ):
        return None
    first = earlier.earliest_with(node, uncaught[-1])
    signals = (it.time for it in node.events(SignalReceived))
    waited = min(
        [node.end, *(time for time in signals if time > first.time - thresholds.SIGNAL_GRACE_SECONDS)]
    )
    # An error that comes after a signal is only the job's answer to it.
    return first.chain[0] if waited - first.time > thresholds.EXIT_SECONDS else None


def error_before_leaving(node: NodeModel, run: RunModel) -> ErrorMessage | None:
    """What a rank logged as it left with no failure of its own, after which other nodes lost touch."""
    failed = [other for other in run.nodes if other is not node and other.failed_by_itself]
    if not failed or error_before_teardown(node):
        return None
    errors = [it for it in tail_of(node).errors if it.frames and not it.carrier and earlier.is_own(it)]
    if not errors or errors[-1].says_recovered or recovery.work_after(node, errors[-1]):
        return None
    logged = run.common_time(node, errors[-1].time)
    ends = (it.ended for it in recovery.workers_alive(node, errors[-1].time) if it.ended is not None)
    left = run.common_time(node, min([node.end, *ends]))
    for other in failed:
        lost = first_error(other)
        if lost is None or not reports.is_about_a_lost_peer(lost):
            return None
        if run.common_time(other, lost.time) < logged - thresholds.CLOCK_SKEW_SECONDS:
            return None
    return errors[-1] if left - logged <= thresholds.EXIT_WAITING_SECONDS else None


def unlinked_error(node: NodeModel) -> ErrorMessage | None:
    """A late traceback that is not shown to be the cause, nor to have been got over."""
    error = final_error(node)
    if error.is_explained and error.first and error.first.frames:
        return _of_a_worker_before(node, error.first)
    logged = [it for it in tail_of(node).errors if it.frames and not it.carrier and earlier.is_own(it)]
    if (
        not logged
        or logged[-1].says_recovered
        or node.end - logged[-1].time > thresholds.EXIT_WAITING_SECONDS
    ):
        return None
    # What a buffer held all arrives at once, whenever it was printed.
    work = recovery.work_after(node, logged[-1])
    is_sure = any(line.says_recovered for line in work) or len({line.time for line in work}) > 1
    return None if is_sure else logged[-1]


def crashed_at(node: NodeModel) -> Stack:
    """The stack that Python's fault handler printed last, for the thread that crashed."""
    lines = tail_of(node).lines
    start = next((at for at in reversed(range(len(lines))) if _DUMP.match(lines[at].text)), None)
    if start is None or not any("Fatal Python error" in line.text for line in lines[:start]):
        return ()
    frames = []
    for line in (line for line in lines[start + 1 :] if line.stream == lines[start].stream):
        if found := _DUMPED_FRAME.match(line.text):
            frames.append(frame_at(found[1], int(found[2]), found[3]))
        elif not line.text.startswith(" "):
            break
    return tuple(frames)


def _of_a_worker_before(node: NodeModel, first: ErrorMessage) -> ErrorMessage | None:
    ended = [it for it in tail_of(node).errors if it.has_ended_a_worker and it.position < first.position]
    if not ended or ended[-1] in first.chain or ended[-1].headline == first.headline:
        return None
    is_recent = first.time - ended[-1].time <= thresholds.EXIT_WAITING_SECONDS
    return ended[-1] if is_recent and not recovery.work_after(node, ended[-1], first) else None
