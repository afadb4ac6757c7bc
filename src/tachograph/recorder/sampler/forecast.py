"""Warns, once, that memory is heading for its limit."""

from __future__ import annotations

from tachograph.analysis import thresholds
from tachograph.analysis.conditions import mapped_bytes, seconds_until_full, startup_end
from tachograph.analysis.series import Point
from tachograph.common.units import format_duration, format_size
from tachograph.record.tables import Cgroup, Host, JobTotals, Sample

_MAX_POINTS = 400  # at which each two are joined, so that a run of any length costs the same
_FIRST_SPACING_SECONDS = 0.1


class Forecast:
    """Follows the floor of the job's memory, a sample at a time."""

    def __init__(self) -> None:
        self._floors: list[Point] = []
        self._spacing = _FIRST_SPACING_SECONDS
        self._lowest = float("inf")
        self._mapped: list[Point] = []
        self._has_warned = False

    def warning(self, sample: Sample) -> str | None:
        used, limit, whose = _use_of_nearest_limit(sample)
        if self._has_warned or used is None or limit is None:
            return None
        self._lowest = min(self._lowest, used)
        if self._floors and sample.time < self._floors[-1][0] + self._spacing:
            return None
        self._floors.append((sample.time, self._lowest))
        self._lowest = float("inf")
        if sample.time <= thresholds.STARTUP_MAPPING_SECONDS:
            self._mapped.append((sample.time, mapped_bytes(sample)))
            started_at = startup_end(self._mapped)
            self._floors = [point for point in self._floors if point[0] >= started_at]
        if len(self._floors) >= _MAX_POINTS:
            pairs = zip(self._floors[::2], self._floors[1::2])
            self._floors = [(later[0], min(earlier[1], later[1])) for earlier, later in pairs]
            self._spacing = max(self._spacing, sample.time / len(self._floors))
        remaining = seconds_until_full(self._floors, limit)
        if remaining is None:
            return None
        self._has_warned = True
        return (
            f"memory is growing steadily: {format_size(used)} used of {whose} {format_size(limit)}, "
            f"and at this rate full in about {format_duration(max(1, round(remaining)))}"
        )


def _use_of_nearest_limit(sample: Sample) -> tuple[int | None, int | None, str]:
    cgroup, available = sample.row(Cgroup), sample.row(Host).memory_available
    held, job = cgroup.memory_held, sample.row(JobTotals).memory
    if (
        cgroup.memory_max
        and held is not None
        and (available is None or cgroup.memory_max - held <= available)
    ):
        return held, cgroup.memory_max, "the limit of"
    return job, None if job is None or available is None else job + available, "the host's available"
