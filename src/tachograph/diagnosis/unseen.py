"""What could not be recorded, and why."""

from __future__ import annotations

from typing import NamedTuple

from tachograph.analysis import slurm, thresholds
from tachograph.analysis.kills import kernel_kills
from tachograph.analysis.node import NodeModel
from tachograph.analysis.run import RunModel
from tachograph.common.units import format_duration
from tachograph.record.events import NO_GPU_REASONS, HeapNoted, Unobserved

OUTPUT = "its output"


class Gap(NamedTuple):
    """One thing that the record does not show."""

    subject: str
    reason: str

    @property
    def text(self) -> str:
        return f"{self.subject} ({self.reason})"


def gaps_in(node: NodeModel, run: RunModel) -> list[Gap]:
    gaps = [Gap(it.subject, it.reason) for it in node.events(Unobserved) if it.reason not in NO_GPU_REASONS]
    gaps += [Gap("part of the heap", f"pid {note.pid}: {note.text}") for note in node.events(HeapNoted)]
    if node.metadata["watching"]:
        gaps.append(Gap(OUTPUT, "it was only watched"))
    if slurm.started_srun(node) and not node.recording.is_launcher:
        gaps.append(Gap("srun's tasks", "for those, put `tacho run --` directly before srun"))
    if node.recording.is_launcher:
        gaps.append(_tasks_gap(node, run))
    elif not node.metadata["record"]:
        gaps.append(Gap("anything but the output and the exit status", "--no-record"))
    elif node.has_lost_sampler or _sampling_ended_early(node):
        gaps.append(Gap(f"anything after {format_duration(node.last_sample.time)}", "sampling had ended"))
    if any(not kill.is_job and not kill.is_logged for kill in kernel_kills(node)):
        subject = "whose process an OOM kill in the job's cgroup ended"
        gaps.append(Gap(subject, "nothing shows that it was the job's"))
    return gaps


def _tasks_gap(launcher: NodeModel, run: RunModel) -> Gap:
    if counts := slurm.unrecorded_tasks(launcher, run):
        subject = "{} of srun's {} tasks".format(*counts)
        return Gap(subject, "they have not started, or their nodes lack tacho or TACHO_HOME")
    return Gap(
        "Slurm's tasks", "none has left a record, so this is only about the command that asked for them"
    )


def _sampling_ended_early(node: NodeModel) -> bool:
    longest_delay = thresholds.SAMPLING_GAP_SECONDS + thresholds.SAMPLING_GAP_INTERVALS * node.interval
    return node.top is not None and not node.is_running and node.end - node.last_sample.time > longest_delay
