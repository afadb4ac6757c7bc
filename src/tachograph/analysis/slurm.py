"""Whether it was Slurm that ended a job, and what of a job Slurm ran out of the recorder's sight."""

from __future__ import annotations

import signal

from tachograph.analysis import thresholds
from tachograph.analysis.node import NodeModel
from tachograph.analysis.run import RunModel
from tachograph.record.events import JobStarted, SignalReceived, SlurmEnded, StillAlive


def may_have_ended(node: NodeModel) -> bool:
    """Whether it ended as Slurm ends a job: after SIGTERM, or of a SIGKILL that takes the recorder too."""
    return bool(_signal_times(node)) or _just_stops(node)


def explains(node: NodeModel, report: SlurmEnded) -> bool:
    """Whether a report is about this end. A job can outlast a run, be requeued, or share its id."""
    is_noticed_late = report.how == "node_failure"
    return was_ended_at(node, report.ended_at - node.recording.started_at, is_noticed_late)


def was_ended_at(node: NodeModel, time: float, is_noticed_late: bool = False) -> bool:
    """Whether its end fits an order that Slurm gave at that time."""
    early, late = thresholds.SLURM_EARLY_SECONDS, thresholds.SLURM_LATE_SECONDS
    if time < -early:
        return False
    if _just_stops(node):
        last_seen = node.end
        if not node.metadata["record"]:  # with no samples, only the heartbeat tells
            last_seen = max(last_seen, node.recording.last_written_at() - node.recording.started_at)
        unseen = thresholds.SLURM_NODE_FAILURE_SECONDS if is_noticed_late else thresholds.SLURM_UNSEEN_SECONDS
        if -unseen - node.interval <= last_seen - time <= late:
            return True
    return any(-early <= signalled - time <= late for signalled in _signal_times(node))


def reached_deadline(node: NodeModel) -> bool:
    """Whether it ended at the time that Slurm 23.02 and later announce. That can change as the job runs."""
    deadline = node.metadata["slurm_seconds_left"]
    return deadline is not None and was_ended_at(node, max(0, deadline))


def sigterm(node: NodeModel) -> SignalReceived | None:
    """The first SIGTERM that the job's end may have followed from."""
    received = (it for it in node.events(SignalReceived) if it.number == signal.SIGTERM)
    return next((it for it in received if node.end - it.time <= thresholds.SLURM_LATE_SECONDS), None)


def unrecorded_tasks(node: NodeModel, run: RunModel) -> tuple[int, int] | None:
    """For a launcher: how many of its tasks left no record, and of how many, if any did leave one."""
    steps = [other.recording.slurm for other in run.nodes if other is not node]
    total = max((place.tasks for place in steps if place and place.tasks), default=None)
    return None if total is None else (total - len(steps), total)


def started_srun(node: NodeModel) -> bool:
    """Whether its work may have been done by tasks of srun, which are not among its processes."""
    return any(process.name == "srun" for process in node.processes.values())


def _signal_times(node: NodeModel) -> list[float]:
    times = [received.time] if (received := sigterm(node)) else []
    return [*times, node.end] if node.status in (-signal.SIGTERM, -signal.SIGKILL) else times


def _just_stops(node: NodeModel) -> bool:
    return node.ending is None and not node.is_running and node.has(JobStarted) and not node.has(StillAlive)
