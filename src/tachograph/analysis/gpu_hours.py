"""For how long a job had GPUs, and for how much of that they were seen to be idle."""

from __future__ import annotations

from typing import NamedTuple

from tachograph.analysis import conditions, gpus
from tachograph.analysis.node import NodeModel
from tachograph.analysis.summary import reader
from tachograph.common.units import HOUR
from tachograph.gpus.grant import Portion
from tachograph.record.events import GpuFound
from tachograph.record.tables import GpuSummary


class GpuHours(NamedTuple):
    """A share counts for its part of the GPU."""

    held: float = 0
    idle: float = 0


def gpu_hours(node: NodeModel) -> GpuHours:
    """A booked GPU counts from start to end, and any other while the job was on it."""
    booked = {it.uuid: _part(it) for it in gpus.grant(node).gpus}
    if not booked and not node.has(GpuFound):
        return GpuHours()
    intervals, seconds = reader.intervals(node), node.end - node.seconds_queued
    watched, unused = sum(it.job.watched_ms for it in intervals) / 1000, gpus.never_used(node)
    held, idle = seconds * sum(booked.values()), 0.0
    for key, uuid in {it.id: it.uuid for it in node.events(GpuFound)}.items():
        use = GpuSummary(*map(sum, zip(*(it.gpus[key] for it in intervals if key in it.gpus))))
        waiting = (use.measured_ms - use.busy_ms) / 1000
        if uuid not in booked:
            held, idle = held + use.used_ms / 1000, idle + waiting
        elif use.used_ms or key in unused:  # otherwise the driver's pids may not show the job at all
            idle += booked[uuid] * (waiting + watched - use.used_ms / 1000)
    return GpuHours(held / HOUR, min(held, idle) / HOUR)


def _part(portion: Portion) -> float:
    of_memory = portion.memory / portion.memory_total if portion.memory and portion.memory_total else 0
    return 1 if portion.whole else max(of_memory, (portion.compute or 0) / conditions.PERCENT)
