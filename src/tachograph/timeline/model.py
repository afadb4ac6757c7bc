"""The result of the timeline query. Every field is plain JSON, and unknown is None.

Times are seconds since the run's `started_at`. Labels and texts come from the job: show them as text.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, Optional

from tachograph.record.metrics import Unit

RowKind = Literal["gpu_utilization", "gpu_memory", "host_memory", "container_memory", "processes", "metric"]
MarkerKind = Literal["kill", "exit", "xid", "finding", "mark"]
GpuMeasure = Literal["gpu_utilization", "gpu_memory"]
Values = list[Optional[float]]


@dataclass(frozen=True)
class Series:
    """One line or layer of a row. Each list has one entry for each of its node's `times`.

    Where a point stands for several samples, a `line` has their mean (a counter, their highest), and the
    layers of a `stack` come from the one sample at which it peaked, so that they add up.
    """

    id: str
    label: str
    style: Literal["line", "stack", "limit"]
    values: Values
    low: Values | None = None  # only for a thinned line
    high: Values | None = None  # only for a thinned line or layer
    pid: int | None = None


@dataclass(frozen=True)
class Row:
    """One chart of a node: series that share a unit."""

    id: str  # the same at every zoom
    kind: RowKind
    title: str
    unit: Unit
    series: list[Series]  # a stack's lowest layer first; empty if nothing was recorded in this stretch
    gpu: int | None = None
    detail: str | None = None  # a GPU's model and UUID
    gpu_name: str | None = None  # its model, or its UUID if that is unknown


@dataclass(frozen=True)
class Stretch:
    """A range of time."""

    start: float
    end: float


@dataclass(frozen=True)
class Node:
    """What one recorder saw. Several may share a machine, and so a `name`."""

    id: str
    name: str
    times: list[float]  # with a point of unknown values in each gap that is wide enough to see
    rows: list[Row]
    gaps: list[Stretch]  # where samples are missing
    queue: Stretch | None  # the part in view of its wait for a GPU or a node, in which none were due


@dataclass(frozen=True)
class Marker:
    """Something that happened at a moment, or over a stretch."""

    kind: MarkerKind
    time: float
    end: float | None  # where it is about a stretch
    node: str  # a `Node.id`
    label: str
    text: str
    pid: int | None = None
    is_fault: bool = False  # a kill, a GPU's error, or an exit that was not clean
    count: int = 1  # of its kind, too close together to show apart
    shows: Literal["growth", "gpu-growth", "time"] = "growth"  # the profile that explains a finding


@dataclass(frozen=True)
class HeatRow:
    """One measure of a node or of one of its GPUs, with a value for each of the heat map's columns."""

    kind: RowKind
    label: str
    values: list[int | None]  # percent: the mean of utilization, and the peak of memory


@dataclass(frozen=True)
class HeatNode:
    """One machine's strip of the heat map."""

    id: str
    name: str
    reason: str | None  # why it stands out, if it does
    rows: list[HeatRow]


@dataclass(frozen=True)
class HeatMap:
    """All nodes in brief, for a run with too many to show as rows."""

    measure: GpuMeasure
    times: list[float]  # the middle of each column
    nodes: list[HeatNode]  # the outliers first


@dataclass(frozen=True)
class Timeline:
    """All that is drawn for one stretch of a run."""

    started_at: float  # Unix seconds
    duration: float
    is_running: bool
    gpu_count: int
    nodes: list[Node]  # beside a heat map, only those asked for, or else its first
    markers: list[Marker]  # in order of time; of a node without rows, only faults and findings
    heat_map: HeatMap | None
