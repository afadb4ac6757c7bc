"""Warns, once for each, that the job's memory or its GPU memory is heading for its limit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from tachograph.analysis import thresholds
from tachograph.analysis.conditions import mapped_bytes, seconds_until_full, startup_end
from tachograph.analysis.series import Point
from tachograph.common.units import format_duration, format_size
from tachograph.gpus.grant import framework_pool
from tachograph.record.tables import Cgroup, Gpu, GpuAllocator, Host, JobTotals, Sample

_MAX_POINTS = 400  # at which each two are joined, so that a run of any length costs the same
_FIRST_SPACING_SECONDS = 0.1


class _Floors:
    """The lowest value of each stretch of a series."""

    def __init__(self) -> None:
        self.points: list[Point] = []
        self._spacing = _FIRST_SPACING_SECONDS
        self._lowest = float("inf")

    def add(self, time: float, value: float) -> bool:
        """Returns whether that has completed a stretch."""
        self._lowest = min(self._lowest, value)
        if self.points and time < self.points[-1][0] + self._spacing:
            return False
        self.points.append((time, self._lowest))
        self._lowest = float("inf")
        if len(self.points) >= _MAX_POINTS:
            pairs = zip(self.points[::2], self.points[1::2])
            self.points = [(later[0], min(earlier[1], later[1])) for earlier, later in pairs]
            self._spacing = max(self._spacing, time / len(self.points))
        return True


class Forecast:
    """Follows the floor of the job's memory, a sample at a time."""

    def __init__(self) -> None:
        self._floors = _Floors()
        self._mapped: list[Point] = []
        self._has_warned = False

    def warning(self, sample: Sample) -> str | None:
        used, limit, whose = _use_of_nearest_limit(sample)
        if self._has_warned or used is None or limit is None or not self._floors.add(sample.time, used):
            return None
        if sample.time <= thresholds.STARTUP_MAPPING_SECONDS:
            self._mapped.append((sample.time, mapped_bytes(sample)))
            started_at = startup_end(self._mapped)
            self._floors.points = [point for point in self._floors.points if point[0] >= started_at]
        remaining = seconds_until_full(self._floors.points, limit)
        if remaining is None:
            return None
        self._has_warned = True
        return (
            f"memory is growing steadily: {format_size(used)} used of {whose} {format_size(limit)}, "
            f"and at this rate full in about {format_duration(max(1, round(remaining)))}"
        )


class GpuForecast:
    """Follows the floor of PyTorch's tensors on each GPU. Weights are left out, since loading is no leak."""

    def __init__(self, weights: Callable[[], Counter[int]], share: int | None) -> None:
        self._weights, self._share = weights, share
        self._floors: dict[int, _Floors] = {}
        self._has_warned = False

    def warning(self, sample: Sample) -> str | None:
        if self._has_warned or not sample.rows(GpuAllocator):
            return None
        weights = self._weights()
        for key, (low, high, reserved) in sample.rows(GpuAllocator).items():
            gpu, floors = sample.row(Gpu, key), self._floors.setdefault(key, _Floors())
            if not floors.add(sample.time, max(0, low - weights[key])):
                continue
            if not gpu.memory_total or gpu.memory_used is None:
                continue
            limit = gpu.memory_total - max(0, gpu.memory_used - reserved)
            limit = min(limit, framework_pool(self._share)) if self._share else limit
            # The floor cannot rise into what each step needs on top of it.
            remaining = seconds_until_full(floors.points, limit - weights[key] - (high - low))
            if remaining is not None:
                self._has_warned = True
                return (
                    f"GPU memory is growing steadily: tensors hold {format_size(high)} of the "
                    f"{format_size(limit)} that they can have, and at this rate fill it in about "
                    f"{format_duration(max(1, round(remaining)))}; `tacho why` names the line"
                )
        return None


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
