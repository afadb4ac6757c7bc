"""Its time ran out."""

from __future__ import annotations

import signal

from tachograph.diagnosis.evidence import Evidence
from tachograph.diagnosis.verdict import Cause

# Slurm looks at time limits only now and then, and may allow an overrun.
_EARLY_SECONDS, _LATE_SECONDS = 5, 300


def explain(evidence: Evidence) -> Cause | None:
    if evidence.status == -signal.SIGXCPU:
        facts = {"signal": "SIGXCPU, which the kernel sends at a process's limit on CPU time."}
        return Cause("time_limit", "its CPU time ran out", facts, "Raise `ulimit -t`.")
    deadline = evidence.metadata["slurm_seconds_left"]
    times = [event["time"] for event in evidence.events("signal") if event["number"] == signal.SIGTERM]
    if evidence.status == -signal.SIGTERM:
        times.append(evidence.end)
    if deadline is None or not any(-_EARLY_SECONDS <= time - deadline <= _LATE_SECONDS for time in times):
        return None
    return Cause(
        "time_limit",
        "it reached Slurm's time limit",
        {"signal": "SIGTERM came at the end time that Slurm had set for the job."},
        "Ask for more --time, or save a checkpoint on SIGTERM and resume from it.",
        killer="Slurm",
    )
