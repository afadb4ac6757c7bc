"""The rows of one node."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from tachograph.record.metrics import COUNTERS, DETAILED, Unit, unit_of
from tachograph.timeline import signals
from tachograph.timeline.index import FINEST_SECONDS, grain
from tachograph.timeline.model import Node, Row, Series, Values
from tachograph.timeline.points import COUNT, FIRST, HIGH, LAST, LOW, VALUE, Points, thinned
from tachograph.timeline.signals import JOB, of_gpu
from tachograph.timeline.track import Track

_MOST_PROCESSES = 12


def node(track: Track, start: float, end: float, pixels: int) -> Node:
    step = (end - start) / pixels
    if FINEST_SECONDS / 2 <= step < FINEST_SECONDS:  # a point for two pixels, and no samples to decode
        step = FINEST_SECONDS
    points = track.points(start, end, step)
    gaps = track.gaps(points, start, end)
    shown = points.largest_layers(JOB, _MOST_PROCESSES)
    points = signals.with_fewer_processes(points, _MOST_PROCESSES)
    if step >= FINEST_SECONDS or points.spans.shape[1] > pixels:
        # On a grid that stays put, so that a live run's lines do not flicker.
        points = thinned(points, grain(step) * math.ceil(step / grain(step)))
    first, last = points.spans[FIRST], points.spans[LAST]
    waits = first[1:] - last[:-1]
    breaks = np.flatnonzero(waits > max(track.longest_wait, step)) + 1
    times = np.insert((first + last) / 2, breaks, first[breaks] - waits[breaks - 1] / 2) + track.offset
    drawing = _Drawing(points, breaks)
    rows = [
        *_gpu_rows(track, drawing),
        *_memory_rows(drawing),
        Row("processes", "processes", "Memory by process", "bytes", _by_process(track, drawing, shown)),
        *_published_rows(drawing),
    ]
    queue = track.queue(start, end)
    return Node(track.id, track.name, times.round(3).tolist(), rows, gaps, queue)


class _Drawing:
    def __init__(self, points: Points, breaks: NDArray[np.intp]) -> None:
        self.points = points
        self._is_thinned = bool((points.spans[COUNT] > 1).any())
        self._breaks = breaks

    def series(
        self,
        name: str,
        label: str,
        style: Literal["line", "stack", "limit"] = "line",
        unit: Unit = "bytes",
        pid: int | None = None,
    ) -> list[Series]:
        """One, or none if it is unknown throughout."""
        found = self.points.get(name)
        if np.isnan(found[HIGH]).all():
            return []
        is_level = style == "limit" or name in COUNTERS
        values = self.listed(found[HIGH if is_level else VALUE], unit)
        low = self.listed(found[LOW], unit) if self._is_thinned and style == "line" else None
        high = self.listed(found[HIGH], unit) if self._is_thinned and style != "limit" else None
        return [Series(name, label, style, values, low, high, pid)]

    def listed(self, values: NDArray[np.floating], unit: Unit) -> Values:
        values = values.astype(np.float64).round(0 if unit in ("bytes", "microseconds") else 2)
        if len(self._breaks):
            values = np.insert(values, self._breaks, np.nan)
        listed: Values = values.tolist()
        for place in np.flatnonzero(np.isnan(values)).tolist():
            listed[place] = None
        return listed


def _gpu_rows(track: Track, drawing: _Drawing) -> Iterator[Row]:
    for key, gpu in sorted(track.gpus.items()):
        detail = ", ".join(filter(None, (gpu.name, gpu.uuid)))
        busy = drawing.series(of_gpu(key, "utilization"), "Utilization", unit="percent")
        memory = [
            *drawing.series(of_gpu(key, "memory_used"), "Used"),
            *drawing.series(of_gpu(key, "job_memory"), "By this job"),
            *drawing.series(of_gpu(key, "memory_total"), "Total", "limit"),
        ]
        name = f"GPU {key}"
        yield Row(
            f"gpu:{key}:utilization", "gpu_utilization", f"{name} utilization", "percent", busy, key, detail
        )
        yield Row(f"gpu:{key}:memory", "gpu_memory", f"{name} memory", "bytes", memory, key, detail)


def _memory_rows(drawing: _Drawing) -> Iterator[Row]:
    host = [
        *drawing.series(signals.HOST_USED, "Used"),
        *drawing.series(JOB, "By this job"),
        *drawing.series(signals.HOST_TOTAL, "Total", "limit"),
    ]
    yield Row("host_memory", "host_memory", "Host memory", "bytes", host)
    container = [
        *drawing.series(signals.ANONYMOUS, "Anonymous", "stack"),
        *drawing.series(signals.SHARED, "Shared", "stack"),
        *drawing.series(signals.CACHE, "Cache", "stack"),
        *drawing.series(signals.CURRENT, "Charged"),
        *drawing.series(signals.LIMIT, "Limit", "limit"),
    ]
    yield Row("container_memory", "container_memory", "Container memory", "bytes", container)


def _by_process(track: Track, drawing: _Drawing, shown: list[str]) -> list[Series]:
    layers, rest = [], drawing.points.get(JOB)[HIGH].astype(np.float64)
    rounding = rest * 1e-6
    for key in sorted(int(name.rpartition("/")[2]) for name in shown):
        name, process = f"{JOB}/{key}", track.recording.processes.get(key)
        label, pid = (process.label, process.pid) if process else ("An unnamed process", None)
        layers += drawing.series(name, label, "stack", pid=pid)
        rest -= np.nan_to_num(drawing.points.get(name)[VALUE])
    rest[rest <= rounding] = 0
    if (rest > 0).any():
        layers.append(Series(f"{JOB}/others", "Other processes", "stack", drawing.listed(rest, "bytes")))
    return layers


def _published_rows(drawing: _Drawing) -> Iterator[Row]:
    for name in DETAILED:
        if name in drawing.points.names and (found := drawing.series(name, name, unit=unit_of(name))):
            yield Row(name, "metric", name, unit_of(name), found)
