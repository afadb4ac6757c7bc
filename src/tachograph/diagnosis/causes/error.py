"""It exited with a code, and nothing that was recorded explains that."""

from __future__ import annotations

import re
from dataclasses import replace

from tachograph.diagnosis import gpus
from tachograph.diagnosis.causes.disk_full import WRITE_FAILED, full_disks
from tachograph.diagnosis.evidence import Evidence
from tachograph.diagnosis.last_words import last_words, shortened
from tachograph.diagnosis.messages import Message
from tachograph.diagnosis.verdict import Cause
from tachograph.record.frames import is_own_code
from tachograph.recorder.plan import SETUP_FAILED, START_FAILED

_ENVELOPE = re.compile(r"RayTaskError|CellExecutionError|PapermillExecutionError")
_ERROR = re.compile(r"[\w.]+(?:Error|Exception)(?::|$)")
_FRAME = re.compile(r'(?:File "|Cell (?=In))(.+?)"?, line (\d{1,9})(?:, in (\S+))?')


def explain(evidence: Evidence) -> Cause:
    words = last_words(evidence)
    if evidence.status == START_FAILED and (said := words.quote(f"^{SETUP_FAILED}", or_nearby=True)):
        remedy = "Read its output with `tacho logs`, and correct `setup` in the job file."
        return Cause("start_failed", said.removeprefix("tacho: "), advice=remedy)
    facts = {}
    tracebacks = [message for message in words.roots if message.frames]
    message = tracebacks[0] if tracebacks and words.is_second_hand else words.final
    if message:
        message = _unwrapped(message)
        facts["error"] = shortened(message.headline)
        own = [frame for frame in message.frames if is_own_code(frame[0])]
        if own:
            facts["raised"] = "{}:{} in {}".format(*own[-1])
    if full := full_disks(evidence):
        facts["disk"] = " ".join(full)
    for event in evidence.events("xid"):
        if evidence.end - event["time"] < 60 and gpus.was_used(evidence, event["id"], event["time"]):
            facts["gpu"] = f"{gpus.label(evidence, event['id'])} reported Xid {event['xid']} shortly before."
    if evidence.status == 137:
        facts["memory"] = (
            "137 can mean a kill, but no OOM kill of one of the job's processes was recorded then."
        )
    advice = None if evidence.metadata["watching"] else "Read its output with `tacho logs`."
    if words.quote(WRITE_FAILED):
        advice = "A write failed. No disk was seen full, but one may have been: check the free space."
    return Cause("error", f"exit code {evidence.exit_code}", facts, advice)


def _unwrapped(message: Message) -> Message:
    """The error of a Ray task or a notebook's cell comes as text, inside one that says only it failed."""
    errors = list(filter(_ERROR.match, message.lines[1:]))
    if not errors or not _ENVELOPE.search(message.headline):
        return message
    frames = [(file, int(line), name or "<module>") for file, line, name in _FRAME.findall(message.text)]
    return replace(message, headline=errors[-1], frames=message.frames + frames)
