"""A process had too many open files."""

from __future__ import annotations

from tachograph.analysis import thresholds
from tachograph.analysis.node import NodeModel
from tachograph.analysis.output.final_error import final_error
from tachograph.analysis.run import RunModel
from tachograph.diagnosis.rules import Cause
from tachograph.diagnosis.verdict import Facts
from tachograph.record.tables import Process

_ERROR = r"Too many open files|received 0 items of ancdata"


def explain(node: NodeModel, run: RunModel) -> Cause | None:
    counts = [
        (process.fds / process.fd_limit, key, process)
        for sample in node.last_moments()
        for key, process in sample.rows(Process).items()
        if process.fds and process.fd_limit and key in node.processes
    ]
    share, key, process = max(counts, key=lambda count: count[0], default=(0, 0, Process()))
    said = final_error(node).quote(_ERROR, or_nearby=share >= thresholds.FD_FULL_SHARE)
    if said is None:
        return None
    facts: Facts = {"error": said}
    if share >= thresholds.FD_NOTABLE_SHARE:
        facts["limit"] = f"{process.fd_limit} open files (ulimit -n)."
        facts["process"] = f"{node.processes[key].label} had {process.fds} open when last sampled."
    advice = (
        "Find what is opened and never closed. A tensor from a DataLoader worker holds a descriptor for as "
        "long as it is kept, so keep a .clone() of it. A higher `ulimit -n` only delays a leak."
    )
    return Cause("fd_limit", "too many open files", facts, advice)
