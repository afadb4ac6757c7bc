"""What could not be recorded, and why."""

from __future__ import annotations

from typing import NamedTuple

from tachograph.analysis import thresholds
from tachograph.analysis.kills import kernel_kills
from tachograph.analysis.node import NodeModel
from tachograph.common.units import format_duration
from tachograph.record.events import HeapNoted, Unobserved

OUTPUT = "its output"


class Gap(NamedTuple):
    """One thing that the record does not show."""

    subject: str
    reason: str

    @property
    def text(self) -> str:
        return f"{self.subject} ({self.reason})"


def gaps_in(node: NodeModel) -> list[Gap]:
    gaps = [Gap(event.subject, event.reason) for event in node.events(Unobserved)]
    gaps += [Gap("part of the heap", f"pid {note.pid}: {note.text}") for note in node.events(HeapNoted)]
    if node.metadata["watching"]:
        gaps.append(Gap(OUTPUT, "it was only watched"))
    if not node.metadata["record"]:
        gaps.append(Gap("anything but the output and the exit status", "--no-record"))
    elif node.has_lost_sampler or _sampling_ended_early(node):
        gaps.append(Gap(f"anything after {format_duration(node.last_sample.time)}", "sampling had ended"))
    if any(not kill.is_job and not kill.is_logged for kill in kernel_kills(node)):
        subject = "whose process an OOM kill in the job's cgroup ended"
        gaps.append(Gap(subject, "nothing shows that it was the job's"))
    return gaps


def _sampling_ended_early(node: NodeModel) -> bool:
    longest_delay = thresholds.SAMPLING_GAP_SECONDS + thresholds.SAMPLING_GAP_INTERVALS * node.interval
    return node.top is not None and not node.is_running and node.end - node.last_sample.time > longest_delay
