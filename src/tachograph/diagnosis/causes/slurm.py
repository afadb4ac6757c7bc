"""Slurm ended the job: at a time limit, on request, or to take its node."""

from __future__ import annotations

import signal
from typing import NamedTuple

from tachograph.analysis import slurm
from tachograph.analysis.kills import fatal_kill
from tachograph.analysis.node import NodeModel
from tachograph.analysis.run import RunModel
from tachograph.common.units import format_duration
from tachograph.diagnosis import wording
from tachograph.diagnosis.rules import Cause, CauseKind, Supporting
from tachograph.diagnosis.verdict import Facts
from tachograph.record.events import SlurmEnded


class _Ending(NamedTuple):
    kind: CauseKind
    reason: str
    advice: str | None = None


_MORE_TIME = "Ask for more --time."
# Several may be reported of one end, and the first tells most: a preempted job is also requeued or cancelled.
_ENDINGS = {
    "preempted": _Ending(
        "evicted",
        "Slurm preempted {job}, for one of higher priority",
        "Submit it with --requeue, or to a partition or QOS that is not preempted.",
    ),
    "node_failure": _Ending(
        "evicted", "Slurm ended {job}, because one of its nodes failed", "`sinfo -R` tells which, and why."
    ),
    "time_limit": _Ending("time_limit", "{job} reached Slurm's time limit{limit}", _MORE_TIME),
    "step_time_limit": _Ending(
        "time_limit", "{step} reached the time limit that srun gave it", "Give srun more --time."
    ),
    "some_time_limit": _Ending("time_limit", "{step} reached Slurm's time limit", _MORE_TIME),
    "requeued": _Ending("evicted", "Slurm requeued {job}"),
    "cancelled": _Ending("stopped", "{job} was cancelled in Slurm{by}"),
    "step_cancelled": _Ending("stopped", "{step} was cancelled in Slurm{by}"),
}
_SOURCES = {
    "log": "Slurm's notice in the job's output",
    "controller": "scontrol",
    "accounting": "sacct",
}


def explain(node: NodeModel, run: RunModel) -> Cause | None:
    reports, place = node.events(SlurmEnded), node.recording.slurm
    reported = {report.how for report in reports}
    how = next((how for how in _ENDINGS if how in reported), None)
    if node.status is None and not slurm.sigterm(node) and fatal_kill(node):
        return None  # the kernel's kill ended the record, whatever became of the job next
    if how is None or place is None:
        return _at_deadline(node) if not reports and slurm.reached_deadline(node) else None
    ending, agreeing = _ENDINGS[how], [report for report in reports if report.how == how]
    limit = next((report.limit for report in agreeing if report.limit), None)
    user = next((report.user for report in agreeing if report.user), None)
    reason = ending.reason.format(
        job=f"job {place.job_label}",
        step=f"step {place.step_label}",
        limit=f" of {format_duration(limit)}" if limit else "",
        by=f", by {user}" if user else "",
    )
    remedy = ending.advice
    if how != "requeued" and "requeued" in reported:
        reason += ", and requeued it"
    if "requeued" in reported:
        remedy = (
            f"It starts again from the top, as a new run: `tacho why {place.job_label}` shows the latest."
        )
    sources = [text for source, text in _SOURCES.items() if any(it.source == source for it in agreeing)]
    facts = _how_it_went(node) | {"source": Supporting(f"Reported by {', and by '.join(sources)}.")}
    advice = None if ending.kind == "stopped" else " ".join(filter(None, (remedy, _on_saving(node))))
    return Cause(ending.kind, reason, facts, advice, killer="Slurm", is_for_all=True)


def _at_deadline(node: NodeModel) -> Cause:
    what = "SIGTERM came" if slurm.sigterm(node) else "It was last seen"
    facts = _how_it_went(node) | {"source": f"{what} at the end time that Slurm had set for the job."}
    advice = f"{_MORE_TIME} {_on_saving(node)}"
    return Cause(
        "time_limit", "it reached Slurm's time limit", facts, advice, killer="Slurm", is_for_all=True
    )


def _how_it_went(node: NodeModel) -> Facts:
    received = slurm.sigterm(node)
    if received is None:
        return {} if node.status is not None else {"signal": "It was killed with no SIGTERM recorded first."}
    if node.status is None:
        then = "Its record then stops, with no exit."
    elif node.status < 0:
        then = f"The job died of {wording.signal_name(-node.status)}."
    else:
        then = f"The job then exited with code {node.status}."
    return {"signal": f"{wording.signal_received(node, received)} {then}"}


def _on_saving(node: NodeModel) -> str:
    """How to lose less work next time, going by what the job did with its warning."""
    place = node.recording.slurm
    if slurm.sigterm(node) is None and node.status != -signal.SIGTERM:
        if place and not place.is_whole_task:
            return (
                "Slurm sends SIGTERM only to the process that it started, and not on to a shell's commands. "
                "For time to save a checkpoint, start the line with `exec`"
            ) + (" or `srun`." if place.step is None else ".")
        return wording.SAVE_OFTEN
    if node.status in (None, -signal.SIGKILL):
        return "Slurm sends SIGKILL after its KillWait, 30 s by default: save and exit within that."
    return wording.on_saving(node)
