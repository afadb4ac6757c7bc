"""The rows of one node."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from tachograph.record.metrics import COUNTERS, DETAILED, Unit, unit_of
from tachograph.record.run import ProcessInfo
from tachograph.timeline import signals
from tachograph.timeline.index import FINEST_SECONDS, point_width
from tachograph.timeline.model import Node, Row, Series, Values
from tachograph.timeline.points import COUNT, FIRST, HIGH, LAST, LOW, VALUE, Points, thinned
from tachograph.timeline.signals import JOB, of_gpu
from tachograph.timeline.track import Track

_MAX_NAMED_PROCESSES = 12  # one for each of the page's colours; the rest share a layer
_ROUNDING_SHARE = 1e-6  # of a value, since the index holds float32
_DECIMALS = 2  # except of bytes and microseconds, which are whole


def node(track: Track, start: float, end: float, pixels: int) -> Node:
    """One recorder's rows from `start` to `end`, thinned to about `pixels` points."""
    step = (end - start) / pixels
    if FINEST_SECONDS / 2 <= step < FINEST_SECONDS:  # a point for two pixels, and no samples to decode
        step = FINEST_SECONDS
    points = track.points(start, end, step)
    gaps = track.gaps(points, start, end)
    shown = points.largest_layers(JOB, _MAX_NAMED_PROCESSES)
    points = signals.with_fewer_processes(points, _MAX_NAMED_PROCESSES)
    if step >= FINEST_SECONDS or points.spans.shape[1] > pixels:
        # On a grid that stays put, so that a live run's lines do not flicker.
        points = thinned(points, point_width(step) * math.ceil(step / point_width(step)))
    first, last = points.spans[FIRST], points.spans[LAST]
    waits = first[1:] - last[:-1]
    breaks = np.flatnonzero(waits > max(track.gap_threshold, step)) + 1
    times = np.insert((first + last) / 2, breaks, first[breaks] - waits[breaks - 1] / 2) + track.offset
    builder = _SeriesBuilder(points, breaks)
    rows = [
        *_gpu_rows(track, builder),
        *_memory_rows(builder),
        Row("processes", "processes", "Memory by process", "bytes", _by_process(track, builder, shown)),
        *_published_rows(builder),
    ]
    queue = track.queue(start, end)
    return Node(track.id, track.name, times.round(3).tolist(), rows, gaps, queue)


class _SeriesBuilder:
    """Makes `Series` from points, with an unknown value before each of the `breaks`, so that a gap shows."""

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
        """A list of that one series, or an empty list if it is unknown throughout."""
        found = self.points.get(name)
        if np.isnan(found[HIGH]).all():
            return []
        is_level = style == "limit" or name in COUNTERS
        values = self.as_list(found[HIGH if is_level else VALUE], unit)
        low = self.as_list(found[LOW], unit) if self._is_thinned and style == "line" else None
        high = self.as_list(found[HIGH], unit) if self._is_thinned and style != "limit" else None
        return [Series(name, label, style, values, low, high, pid)]

    def as_list(self, values: NDArray[np.floating], unit: Unit) -> Values:
        values = values.astype(np.float64).round(0 if unit in ("bytes", "microseconds") else _DECIMALS)
        if len(self._breaks):
            values = np.insert(values, self._breaks, np.nan)
        listed: Values = values.tolist()
        for place in np.flatnonzero(np.isnan(values)).tolist():
            listed[place] = None
        return listed


def _gpu_rows(track: Track, builder: _SeriesBuilder) -> Iterator[Row]:
    for key, gpu in sorted(track.gpus.items()):
        detail = ", ".join(filter(None, (gpu.name, gpu.uuid)))
        busy = builder.series(of_gpu(key, "utilization"), "Utilization", unit="percent")
        memory = [
            *builder.series(of_gpu(key, "memory_used"), "Used"),
            *builder.series(of_gpu(key, "job_memory"), "By this job"),
            *builder.series(of_gpu(key, "reserved"), "Reserved by PyTorch"),
            *builder.series(of_gpu(key, "high"), "Allocated to tensors"),
            *builder.series(of_gpu(key, "memory_total"), "Total", "limit"),
        ]
        title = f"GPU {key}" if gpu.parent is None else f"GPU {gpu.parent} MIG"
        row = partial(Row, gpu=key, detail=detail, gpu_name=gpu.name or gpu.uuid)
        yield row(f"gpu:{key}:utilization", "gpu_utilization", f"{title} utilization", "percent", busy)
        yield row(f"gpu:{key}:memory", "gpu_memory", f"{title} memory", "bytes", memory)


def _memory_rows(builder: _SeriesBuilder) -> Iterator[Row]:
    host = [
        *builder.series(signals.HOST_USED, "Used"),
        *builder.series(JOB, "By this job"),
        *builder.series(signals.HOST_TOTAL, "Total", "limit"),
    ]
    yield Row("host_memory", "host_memory", "Host memory", "bytes", host)
    container = [
        *builder.series(signals.ANONYMOUS, "Anonymous", "stack"),
        *builder.series(signals.SHARED, "Shared", "stack"),
        *builder.series(signals.CACHE, "Cache", "stack"),
        *builder.series(signals.CURRENT, "Charged"),
        *builder.series(signals.LIMIT, "Limit", "limit"),
    ]
    yield Row("container_memory", "container_memory", "Container memory", "bytes", container)


def _by_process(track: Track, builder: _SeriesBuilder, shown: list[str]) -> list[Series]:
    """A layer for each process in `shown`, and one for all the others."""
    layers, rest = [], builder.points.get(JOB)[HIGH].astype(np.float64)
    rounding = rest * _ROUNDING_SHARE
    for key in sorted(int(name.rpartition("/")[2]) for name in shown):
        name, process = f"{JOB}/{key}", track.recording.processes.get(key)
        label, pid = (_legend(process), process.pid) if process else ("An unnamed process", None)
        layers += builder.series(name, label, "stack", pid=pid)
        rest -= np.nan_to_num(builder.points.get(name)[VALUE])
    rest[rest <= rounding] = 0
    if (rest > 0).any():
        layers.append(Series(f"{JOB}/others", "Other processes", "stack", builder.as_list(rest, "bytes")))
    return layers


def _published_rows(builder: _SeriesBuilder) -> Iterator[Row]:
    for name in DETAILED:
        if name in builder.points.names and (found := builder.series(name, name, unit=unit_of(name))):
            yield Row(name, "metric", name, unit_of(name), found)


def _legend(process: ProcessInfo) -> str:
    """The role comes first, since a legend cuts a long label short."""
    if not process.role:
        return process.label
    return f"{process.role}, pid {process.pid}, {process.script or process.name}"
