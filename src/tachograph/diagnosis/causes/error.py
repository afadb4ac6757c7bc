"""It exited with a code, and nothing that was recorded explains that."""

from __future__ import annotations

import signal

from tachograph.analysis import gpus, thresholds
from tachograph.analysis.disks import full_disks
from tachograph.analysis.node import NodeModel
from tachograph.analysis.output.final_error import FinalError, final_error
from tachograph.analysis.output.first_error import (
    error_before_hanging,
    error_before_leaving,
    first_error,
    unlinked_error,
)
from tachograph.analysis.output.messages import ErrorMessage, Quote, excerpt, quoted
from tachograph.analysis.output.reports import is_a_launchers, is_about_a_lost_peer
from tachograph.analysis.output.writers import first_to_leave
from tachograph.analysis.run import RunModel
from tachograph.common.errors import START_FAILED_CODE, exit_code_for
from tachograph.common.units import format_duration
from tachograph.diagnosis import wording
from tachograph.diagnosis.causes import cuda_oom
from tachograph.diagnosis.causes.disk_full import WRITE_FAILED, disk_facts
from tachograph.diagnosis.rules import Cause
from tachograph.diagnosis.verdict import Facts
from tachograph.record.events import TornDown, XidReported
from tachograph.record.frames import own_frame
from tachograph.recorder.plan import SETUP_FAILED

_ABOUT_AN_ASSERTION = (
    "A GPU kernel was given a bad value, most often a label or a token id that is out of range. To find the "
    "line, run again with CUDA_LAUNCH_BLOCKING=1, or on the CPU."
)
_MAYBE_HARDWARE = r"Invalid access of peer GPU memory over nvlink or a hardware error"
_ABOUT_NVLINK = (
    "CUDA says this for a bad address and for a faulty GPU or NVLink alike, and no hardware fault was "
    "recorded. If it does not happen on other GPUs, report these."
)
_LET_IT_FAIL = (
    "Correct that error. Raise it again after logging it, so that the launcher ends the other ranks."
)


def explain(node: NodeModel, run: RunModel) -> Cause:
    error = final_error(node)
    if node.status == START_FAILED_CODE and (said := error.quote(f"^{SETUP_FAILED}", or_nearby=True)):
        remedy = "Read its output with `tacho logs`, and correct `setup` in the job file."
        return Cause("start_failed", Quote(said.removeprefix("tacho: ")), advice=remedy)
    facts = _error_facts(node, run) | _unlinked_facts(node)
    facts |= disk_facts(full_disks(node))
    for event in node.events(XidReported):
        is_recent = node.end - event.time < thresholds.GPU_FAULT_NOTICED_SECONDS
        if is_recent and gpus.was_used(node, event.id, event.time):
            facts["gpu"] = f"{wording.gpu(node, event.id)} reported Xid {event.xid} shortly before."
    if node.status == exit_code_for(signal.SIGKILL):
        facts["memory"] = (
            "137 can mean a kill, but no OOM kill of one of the job's processes was recorded then."
        )
    advice = None if node.metadata["watching"] else wording.READ_THE_LOG
    if error.quote(WRITE_FAILED):
        advice = "A write failed. No disk was seen full, but one may have been: check the free space."
    if error.quote(_MAYBE_HARDWARE):
        advice = _ABOUT_NVLINK
    if error.assertion:
        return Cause("error", "an assertion failed in a GPU kernel", facts, _ABOUT_AN_ASSERTION)
    return Cause("error", f"exit code {node.exit_code}", facts, advice)


def left_the_others(node: NodeModel, run: RunModel) -> Cause | None:
    """One of its ranks logged an error and left, and the job failed only on other nodes."""
    logged = error_before_leaving(node, run) if node.status == 0 or node.has(TornDown) else None
    if logged is None:
        return None
    if out_of_memory := cuda_oom.explain_error(node, run, FinalError(logged, logged, roots=logged.chain)):
        return out_of_memory
    facts: Facts = {"error": excerpt(logged.chain[0])}
    return Cause("error", "it logged an exception and left", facts, _LET_IT_FAIL)


def facts_of_a_hung_exit(node: NodeModel) -> Facts:
    """For a job that was ended from outside: the error that had stopped its work before."""
    message = error_before_hanging(node)
    if message is None:
        return {}
    since = format_duration(node.end - message.time)
    return {"error": excerpt(message), "then": f"It printed no more steps for {since}, and did not exit."}


def _error_facts(node: NodeModel, run: RunModel) -> Facts:
    """The first error, and what the job made of it where that says something else."""
    error, first = final_error(node), first_error(node)
    if error.assertion and first:
        return {"error": _assertion(error.assertion), "then": _with_place(first)}
    facts: Facts = {}
    if left := first_to_leave(node, run):
        how = "ended" if left.status is None else f"exited with code {left.status}"
        facts["exit"] = f"Rank {left.rank} {how}, and no error of its own is in the output."
    if first is None:
        return facts
    if left:
        return facts | {"then": _with_place(first)}
    facts["error"] = excerpt(first)
    if first.context:
        facts["during"] = Quote(f"The handling of {_with_place(first.context.chain[0])}")
    later = [it for it in error.roots if it.frames and not it.is_envelope and not is_a_launchers(it)]
    if last := next((it for it in reversed(later) if it.summary != first.summary), None):
        if not is_about_a_lost_peer(last):
            facts["then"] = quoted(last.summary)
        elif not is_about_a_lost_peer(first):
            facts["then"] = "Other ranks lost their connection, or timed out."
    return facts


def _unlinked_facts(node: NodeModel) -> Facts:
    message = unlinked_error(node)
    if message is None:
        return {}
    when = f"That was {format_duration(max(0, node.end - message.time))} before the end"
    doubt = "the output does not show whether the job got over it"
    return {"earlier": Quote(f"{_with_place(message.chain[0])}\n{when}, and {doubt}.")}


def _assertion(message: ErrorMessage) -> Quote:
    """Without the kernel's signature and the thread's number, which can fill a line."""
    file = message.headline.partition(": ")[0].rpartition("/")[2]
    return excerpt(message, f"{message.headline[message.headline.rindex('Assertion ') :]} ({file})")


def _with_place(message: ErrorMessage) -> Quote:
    frame = own_frame(message.stack)
    return Quote(quoted(message.summary) + (f", at {wording.place(frame)}" if frame else ""))
