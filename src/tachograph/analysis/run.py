"""All the nodes of a run, on one clock."""

from __future__ import annotations

from typing import Any

from tachograph.analysis.node import NodeModel
from tachograph.record.events import ClockCompared, PodPlaced
from tachograph.record.run import Recording


class RunModel:
    """Every recorder of a run. The run's time counts from the start of the first."""

    def __init__(self, recordings: list[Recording]) -> None:
        """There must be at least one, and they are in order of their start."""
        self.nodes = [NodeModel(recording) for recording in recordings]
        self.cache: dict[object, Any] = {}
        self._starts: dict[NodeModel, float] = {}

    def offset(self, node: NodeModel) -> float:
        """What to add to one of a node's times, for the run's."""
        return node.recording.started_at - self.nodes[0].recording.started_at

    @property
    def duration(self) -> float:
        """Up to the last node's end, without any wait for GPUs."""
        end = max(self.offset(node) + node.end for node in self.nodes)
        return end - min(node.seconds_queued for node in self.nodes)

    def common_time(self, node: NodeModel, time: float) -> float:
        """One of a node's times in Unix time, by the first node's clock where the two were compared."""
        if node not in self._starts:
            comparisons = node.events(ClockCompared)
            self._starts[node] = node.recording.started_at + (comparisons[-1].offset if comparisons else 0)
        return self._starts[node] + time

    def time_on(self, node: NodeModel, common_time: float) -> float:
        """The inverse of `common_time`."""
        return common_time - self.common_time(node, 0)

    def has_common_clock(self, node: NodeModel) -> bool:
        """Whether `common_time` is exact for that node."""
        return node.has(ClockCompared) or any(placed.rank == 0 for placed in node.events(PodPlaced))
