"""The job's start-up, in which importing libraries grows its memory as steadily as a leak would."""

from __future__ import annotations

from dataclasses import dataclass

from tachograph.analysis import thresholds
from tachograph.analysis.conditions import mapped_bytes, startup_end
from tachograph.analysis.episodes import Episode
from tachograph.analysis.node import NodeModel, cached
from tachograph.analysis.series import Point
from tachograph.record.frames import is_importing


@dataclass(frozen=True)
class Startup(Episode):
    """The time until the job's processes had loaded their libraries."""


def startup(node: NodeModel, until: float) -> Startup:
    """It shows in the files that they map, up to `until`, and in what their imports allocate."""
    last = min(until, thresholds.STARTUP_MAPPING_SECONDS)
    mapped = [(sample.time, mapped_bytes(sample)) for sample in node.samples_alive if sample.time <= last]
    ends = (
        startup_end(mapped, thresholds.STARTUP_MAPPED_SLACK_SHARE),
        startup_end(_held_by_imports(node), thresholds.STARTUP_IMPORTED_SLACK_SHARE),
    )
    return Startup(0, max(ends))


@cached
def _held_by_imports(node: NodeModel) -> list[Point]:
    """What imports held at each early snapshot. Most of that is at sites too small to list.

    Imports keep what they take, so what a process gave back later was something else.
    """
    totals: list[Point] = []
    kept: dict[int, int] = {}
    for state in reversed(list(node.recording.heap.between(0, thresholds.STARTUP_IMPORTING_SECONDS))):
        sizes = {pid: state.unlisted([pid]) for pid in state.totals if state.is_alive(pid)}
        for entry in state.entries:
            if entry.pid in sizes and not entry.arena and is_importing(entry.stack):
                sizes[entry.pid] += entry.amount
        kept = {pid: min(size, kept.get(pid, size)) for pid, size in sizes.items()}
        totals.append((state.time, sum(it for it in kept.values() if it >= thresholds.STARTUP_SLACK_BYTES)))
    return totals[::-1]
