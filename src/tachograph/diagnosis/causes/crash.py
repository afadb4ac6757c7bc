"""A fault in native code."""

from __future__ import annotations

import signal

from tachograph.diagnosis.deaths import CRASH_SIGNALS, fatal_death
from tachograph.diagnosis.evidence import Evidence, signal_name
from tachograph.diagnosis.last_words import last_words, shortened
from tachograph.diagnosis.verdict import Cause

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


def explain(evidence: Evidence) -> Cause | None:
    death = fatal_death(evidence)
    if death is None or death.signal not in CRASH_SIGNALS:
        return None
    if any(event["number"] == death.signal for event in evidence.events("signal")):
        return None  # somebody sent it
    facts = {}
    if death.process:
        facts["victim"] = death.process.label
        for logged in evidence.events("kernel_crash"):
            if logged["pid"] == death.process.pid and logged["in"]:
                facts["where"] = f"In {logged['in']}, says the kernel log."
    if final := last_words(evidence).final:
        facts["error"] = shortened(final.headline)
    has_python = evidence.recording.heap.last().holdings or any(
        process.script or "python" in process.name for process in evidence.processes.values()
    )
    advice = _ADVICE.get(death.signal, _USUAL_ADVICE if has_python else "Read its output with `tacho logs`.")
    reason = f"{_MEANINGS[death.signal]} ({signal_name(death.signal)})"
    return Cause("crash", reason, facts, advice, evidence.victim(death.process))
