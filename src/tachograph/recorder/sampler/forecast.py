"""Warns, once, that memory is heading for its limit."""

from __future__ import annotations

from tachograph.analysis.trend import Point, seconds_until_full
from tachograph.common.units import MIB, format_duration, format_size
from tachograph.record.tables import Cgroup, Host, JobTotals, Process, Sample

_MOST_POINTS = 400
_LOADING_SECONDS = 60


class Forecast:
    def __init__(self) -> None:
        self._floors: list[Point] = []
        self._spacing = 0.1
        self._lowest = float("inf")
        self._mapped = 0
        self._has_warned = False

    def warning(self, sample: Sample) -> str | None:
        used, limit, whose = _use_of_nearest_limit(sample)
        if self._has_warned or used is None or limit is None:
            return None
        if self._has_mapped_more(sample):
            self._floors.clear()
        self._lowest = min(self._lowest, used)
        if self._floors and sample.time < self._floors[-1][0] + self._spacing:
            return None
        self._floors.append((sample.time, self._lowest))
        self._lowest = float("inf")
        if len(self._floors) >= _MOST_POINTS:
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

    def _has_mapped_more(self, sample: Sample) -> bool:
        """Imports grow a process steadily too. They show in the files that it maps."""
        mapped = max((process.rss_file or 0 for process in sample.rows(Process).values()), default=0)
        if sample.time > _LOADING_SECONDS or mapped < self._mapped + 8 * MIB:
            return False
        self._mapped = mapped
        return True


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
