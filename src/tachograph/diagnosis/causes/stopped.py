"""Its user asked for it."""

from __future__ import annotations

import signal

from tachograph.diagnosis.evidence import Evidence
from tachograph.diagnosis.last_words import last_words
from tachograph.diagnosis.verdict import Cause


def explain(evidence: Evidence) -> Cause | None:
    for request in evidence.events("stop"):
        if request["time"] <= evidence.end <= request["time"] + request["grace"] + 60:
            was_forced = evidence.status == -signal.SIGKILL
            facts = {"signal": "It did not end on SIGTERM in time, and got SIGKILL."} if was_forced else {}
            return Cause("stopped", "`tacho stop` ended it", facts)
    presses = [
        event
        for event in evidence.events("signal")
        if event["number"] == signal.SIGINT and event["from_terminal"]
    ]
    if presses and evidence.status:
        words = last_words(evidence)
        left_quietly = evidence.status > 0 and not words.final and evidence.end - presses[-1]["time"] < 10
        if evidence.exit_code == 128 + signal.SIGINT or words.quote("KeyboardInterrupt") or left_quietly:
            return Cause("stopped", "Ctrl-C")
    return None
