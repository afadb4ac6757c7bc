"""A fault in native code."""

from __future__ import annotations

import signal

from tachograph.analysis.deaths import CRASH_SIGNALS, Death, fatal_death, was_sent
from tachograph.analysis.node import NodeModel
from tachograph.analysis.output.earlier import is_own
from tachograph.analysis.output.first_error import crashed_at, first_error
from tachograph.analysis.output.messages import excerpt
from tachograph.analysis.run import RunModel
from tachograph.diagnosis import places, wording
from tachograph.diagnosis.origin import only_rank
from tachograph.diagnosis.rules import Cause
from tachograph.diagnosis.verdict import Facts, place_of
from tachograph.record.events import CrashNoted, KernelCrash
from tachograph.record.frames import Frame, frame_to_name, own_frame

_MEANINGS: dict[int, str] = {
    signal.SIGSEGV: "a segmentation fault",
    signal.SIGBUS: "a bus error",
    signal.SIGILL: "an illegal instruction",
    signal.SIGFPE: "an arithmetic fault",
    signal.SIGABRT: "an abort",
    signal.SIGSYS: "a forbidden system call",
}
_ADVICE: dict[int, str] = {
    signal.SIGBUS: "Look for a mapped file that was cut short, a full disk, or too small a /dev/shm.",
    signal.SIGILL: "A library may be built for a newer CPU than this one: install a build that suits it.",
}
_USUAL_ADVICE = "Run again with PYTHONFAULTHANDLER=1 to see which line of Python called the native code."

_AT_A_LINE = (
    "Check what that line passes to native code, and that the library was built for this version of Python "
    "and of its other dependencies."
)


def explain(node: NodeModel, run: RunModel) -> Cause | None:
    death = fatal_death(node)
    if death is None or death.signal not in CRASH_SIGNALS or was_sent(node, death.signal):
        return None
    facts: Facts = {}
    note = _note_of(node, death)
    stack = tuple(Frame(*fields) for fields in note.stack) if note else ()
    if death.process:
        facts["victim"] = death.process.label
        for logged in node.events(KernelCrash):
            if logged.pid == death.process.pid and logged.in_:
                facts["where"] = f"In {logged.in_}, says the kernel log."
    if note and note.library:
        facts["where"] = f"In {note.library}"
    # An abort has last words. After any other crash, an error that is not its own is only a peer's.
    if (message := first_error(node)) and (is_own(message) or death.signal == signal.SIGABRT):
        facts["error"] = excerpt(message)
    reason = f"{_MEANINGS[death.signal]} ({wording.signal_name(death.signal)})"
    if note and stack:
        facts |= {"line": places.at_line("Python was", frame_to_name(stack))} | places.inside_fact(stack)
        rank = death.process.rank if death.process else None
        origin = place_of(node.name, stack, only_rank(node) if rank is None else rank, note.pid)
        advice = _ADVICE.get(death.signal, wording.READ_THE_LOG if "error" in facts else _AT_A_LINE)
        return Cause("crash", reason, facts, advice, death.process, origin=origin)
    is_located = note is not None or own_frame(crashed_at(node)) is not None
    has_python = node.recording.heap.last().entries or any(
        process.script or "python" in process.name for process in node.processes.values()
    )
    advice = _ADVICE.get(
        death.signal, _USUAL_ADVICE if has_python and not is_located else wording.READ_THE_LOG
    )
    return Cause("crash", reason, facts, advice, death.process)


def _note_of(node: NodeModel, death: Death) -> CrashNoted | None:
    notes = [it for it in node.events(CrashNoted) if it.signal == death.signal]
    return next((it for it in reversed(notes) if death.process and it.pid == death.process.pid), None)
