"""It exited with a code, and nothing that was recorded explains that."""

from __future__ import annotations

import re
import signal
from dataclasses import replace

from tachograph.analysis import gpus, thresholds
from tachograph.analysis.disks import full_disks
from tachograph.analysis.node import NodeModel
from tachograph.analysis.output.final_error import final_error
from tachograph.analysis.output.messages import ErrorMessage, Quote, quoted
from tachograph.analysis.run import RunModel
from tachograph.common.errors import START_FAILED_CODE, exit_code_for
from tachograph.diagnosis import wording
from tachograph.diagnosis.causes.disk_full import WRITE_FAILED, disk_facts
from tachograph.diagnosis.rules import Cause
from tachograph.diagnosis.verdict import Facts
from tachograph.record.events import XidReported
from tachograph.record.frames import frame_at, own_frame
from tachograph.recorder.plan import SETUP_FAILED

_ENVELOPE = re.compile(r"RayTaskError|CellExecutionError|PapermillExecutionError")
_ERROR = re.compile(r"[\w.]+(?:Error|Exception)(?::|$)")
_FRAME = re.compile(r'(?:File "|Cell (?=In))(.+?)"?, line (\d{1,9})(?:, in (\S+))?')


def explain(node: NodeModel, run: RunModel) -> Cause:
    error = final_error(node)
    if node.status == START_FAILED_CODE and (said := error.quote(f"^{SETUP_FAILED}", or_nearby=True)):
        remedy = "Read its output with `tacho logs`, and correct `setup` in the job file."
        return Cause("start_failed", Quote(said.removeprefix("tacho: ")), advice=remedy)
    facts: Facts = {}
    tracebacks = [message for message in error.roots if message.frames]
    if message := tracebacks[0] if tracebacks and error.is_secondary else error.message:
        message = _unwrapped(message)
        facts["error"] = quoted(message.headline)
        if frame := own_frame(message.stack):
            facts["raised"] = Quote(wording.place(frame))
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
    return Cause("error", f"exit code {node.exit_code}", facts, advice)


def _unwrapped(message: ErrorMessage) -> ErrorMessage:
    """The error of a Ray task or a notebook's cell, taken out of the one that says only it failed."""
    errors = list(filter(_ERROR.match, message.lines[1:]))
    if not errors or not _ENVELOPE.search(message.headline):
        return message
    frames = [
        frame_at(file, int(line), name or "<module>") for file, line, name in _FRAME.findall(message.text)
    ]
    return replace(message, headline=errors[-1], frames=message.frames + frames)
