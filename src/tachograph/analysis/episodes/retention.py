"""Memory that the job freed and glibc kept."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import takewhile

from tachograph.analysis import thresholds
from tachograph.analysis.episodes import Episode
from tachograph.analysis.kills import fatal_kill
from tachograph.analysis.node import NodeModel
from tachograph.analysis.profile import heap


@dataclass(frozen=True)
class Retention(Episode):
    """The job's last moments, in which the allocator kept much that had been freed."""

    retained: int
    memory: int  # the job's, at the same time


def retention(node: NodeModel) -> Retention | None:
    teardown = None if node.is_running or fatal_kill(node) else _teardown_seen_at(node)
    end = teardown or node.end
    start = end - thresholds.RETAINED_SECONDS
    last = heap.at(node, teardown - thresholds.RESOLUTION_SECONDS) if teardown else heap.at_end(node)
    earlier = heap.at(node, start).account
    # A process that is being killed cannot be measured again, but nothing live has taken that room.
    final = last.account._replace(retained=last.account.retained or min(last.unexplained, earlier.retained))
    most = max(final, earlier, key=lambda account: account.retained)
    if min(final.retained, earlier.retained) < thresholds.RETAINED_BYTES:
        return None
    if most.retained < thresholds.RETAINED_SHARE * most.counted:
        return None
    return Retention(start, end, most.retained, most.counted)


def _teardown_seen_at(node: NodeModel) -> float | None:
    """The first of the last snapshots, if in those the job was giving its memory back."""
    states = node.recording.heap.between(node.end - thresholds.RETAINED_TEARDOWN_SECONDS, node.end)
    high = thresholds.RETAINED_TEARDOWN_SHARE * max((state.job_memory for state in states), default=0)
    leaving = list(takewhile(lambda state: state.job_memory < high, reversed(states)))
    return leaving[-1].time if leaving else None
