"""The machine itself being short of memory."""

from __future__ import annotations

from dataclasses import dataclass

from tachograph.analysis import thresholds
from tachograph.analysis.episodes import Recurring, shares
from tachograph.analysis.episodes.shares import Reading
from tachograph.analysis.node import NodeModel
from tachograph.analysis.summary import reader
from tachograph.record.tables import Host


@dataclass(frozen=True)
class HostPressure(Recurring):
    """Time in which the host was short of memory, with no long break."""

    short_seconds: float  # in all such episodes
    # At the worst moment. The last two are None in a copy of the record that lacks its sample.
    available: int
    host_memory: int | None
    job_memory: int | None


def host_pressure(node: NodeModel) -> HostPressure | None:
    readings = [
        Reading(it, it.job.host_short_ms, it.job.watched_ms) for it in reader.intervals(node) if not it.is_gap
    ]
    found = [
        it for it in shares.between_calms(readings, 0) if it.bad_seconds >= thresholds.HOST_PRESSURE_SECONDS
    ]
    if not found:
        return None
    lows = {
        available: interval
        for stretch in found
        for interval, _, _ in stretch
        if (available := interval.job.host_available) is not None
    }
    available = min(lows)
    samples = reader.samples_near(node, lows[available])
    worst = next((sample for sample in samples if sample.row(Host).memory_available == available), None)
    return HostPressure(
        *shares.extent(it.episode for it in found),
        sum(it.bad_seconds for it in found),
        available,
        worst.row(Host).memory_total if worst else None,
        worst.memory_seen if worst else None,
    )
