"""A process had too many open files."""

from __future__ import annotations

from tachograph.diagnosis.evidence import Evidence
from tachograph.diagnosis.last_words import last_words
from tachograph.diagnosis.verdict import Cause
from tachograph.record.tables import Process

_ERROR = r"Too many open files|received 0 items of ancdata"


def explain(evidence: Evidence) -> Cause | None:
    counts = [
        (process.fds / process.fd_limit, key, process)
        for sample in evidence.between(evidence.end - 10, evidence.end)
        for key, process in sample.rows(Process).items()
        if process.fds and process.fd_limit and key in evidence.processes
    ]
    share, key, process = max(counts, key=lambda count: count[0], default=(0, 0, Process()))
    said = last_words(evidence).quote(_ERROR, or_nearby=share >= 0.9)
    if said is None:
        return None
    facts = {"error": said}
    if share >= 0.5:
        facts["limit"] = f"{process.fd_limit} open files (ulimit -n)."
        facts["process"] = f"{evidence.processes[key].label} had {process.fds} open when last sampled."
    advice = (
        "Find what is opened and never closed. A tensor from a DataLoader worker holds a descriptor for as "
        "long as it is kept, so keep a .clone() of it. A higher `ulimit -n` only delays a leak."
    )
    return Cause("fd_limit", "too many open files", facts, advice)
