"""A fault in native code."""

from __future__ import annotations

import signal

from tachograph.analysis.deaths import CRASH_SIGNALS, fatal_death, was_sent
from tachograph.analysis.node import NodeModel
from tachograph.analysis.output.final_error import final_error
from tachograph.analysis.output.messages import quoted
from tachograph.analysis.run import RunModel
from tachograph.diagnosis import wording
from tachograph.diagnosis.rules import Cause
from tachograph.record.events import KernelCrash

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


def explain(node: NodeModel, run: RunModel) -> Cause | None:
    death = fatal_death(node)
    if death is None or death.signal not in CRASH_SIGNALS or was_sent(node, death.signal):
        return None
    facts = {}
    if death.process:
        facts["victim"] = death.process.label
        for logged in node.events(KernelCrash):
            if logged.pid == death.process.pid and logged.in_:
                facts["where"] = f"In {logged.in_}, says the kernel log."
    if message := final_error(node).message:
        facts["error"] = quoted(message.headline)
    has_python = node.recording.heap.last().entries or any(
        process.script or "python" in process.name for process in node.processes.values()
    )
    advice = _ADVICE.get(death.signal, _USUAL_ADVICE if has_python else wording.READ_THE_LOG)
    reason = f"{_MEANINGS[death.signal]} ({wording.signal_name(death.signal)})"
    return Cause("crash", reason, facts, advice, death.process)
