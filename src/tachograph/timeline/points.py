"""Series on shared points in time, and thinning them. A point stands for one sample or for many."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tachograph.record.sample_arrays import Floats

# The rows of `Points.spans`: the times of a point's first and last samples, their number, and the length
# and end of the longest wait for any of them.
FIRST, LAST, COUNT, WAIT, WAIT_END = range(5)
# The rows of each series.
LOW, VALUE, HIGH = range(3)


class Points(NamedTuple):
    """Named series on shared points in time.

    `STACK/name` is a layer of the series `STACK`, and takes its value where that one peaks.
    """

    spans: Floats  # [5, points]
    names: list[str]
    series: NDArray[np.floating]  # [names, 3, points]

    def get(self, name: str) -> NDArray[np.floating]:
        """A series' low, value and high. All are NaN if there is no such series."""
        if name not in self.names:
            return np.full((3, self.spans.shape[1]), np.nan)
        return self.series[self.names.index(name)]  # type: ignore[no-any-return]

    def during(self, start: float, end: float, margin: int = 0) -> Points:
        """The points that begin from `start` and before `end`, and `margin` more on either side."""
        first, last = np.searchsorted(self.spans[FIRST], (start, end))
        kept = slice(max(0, first - margin), last + margin)
        return Points(self.spans[:, kept], self.names, self.series[:, :, kept])

    def only(self, names: Container[str]) -> Points:
        """The same points with only these series."""
        places = [place for place, name in enumerate(self.names) if name in names]
        return Points(self.spans, [self.names[place] for place in places], self.series[places])

    def largest_layers(self, stack: str, count: int) -> list[str]:
        """The names of up to `count` layers of a stack, with the highest peak first."""
        layers = [
            place
            for name, place in sorted(zip(self.names, range(len(self.names))))
            if name.startswith(stack + "/")
        ]
        peaks = np.fmax.reduce(self.series[layers, HIGH], axis=1, initial=0)
        return [self.names[layers[rank]] for rank in np.argsort(-peaks, kind="stable")[:count] if peaks[rank]]


NO_POINTS = Points(np.empty((5, 0)), [], np.empty((0, 3, 0), np.float32))


def of_samples(times: Floats, values: dict[str, Floats]) -> Points:
    """One point for each sample. A series that is unknown throughout is left out."""
    spans = np.array([times, times, np.ones_like(times), np.diff(times, prepend=0), times])
    known = {name: each for name, each in values.items() if not np.isnan(each).all()}
    series = np.array(list(known.values())).reshape(len(known), 1, len(times))
    return Points(spans, list(known), np.broadcast_to(series, (len(known), 3, len(times))))


def joined(parts: Sequence[Points]) -> Points:
    """Consecutive parts as one. A series is unknown in the parts that lack it."""
    parts = [part for part in parts if part.spans.shape[1]] or [NO_POINTS]
    if len(parts) == 1:
        return parts[0]
    spans = np.concatenate([part.spans for part in parts], axis=1)
    names = list(dict.fromkeys(name for part in parts for name in part.names))
    if all(part.names == names for part in parts):
        return Points(spans, names, np.concatenate([part.series for part in parts], axis=2))
    places = {name: place for place, name in enumerate(names)}
    series = np.full((len(names), 3, spans.shape[1]), np.nan, parts[-1].series.dtype)
    start = 0
    for part in parts:
        end = start + part.spans.shape[1]
        series[[places[name] for name in part.names], :, start:end] = part.series
        start = end
    return Points(spans, names, series)


def thinned(points: Points, width: float, origin: float = 0) -> Points:
    """One point for each `width` seconds from `origin` that has any."""
    spans, names, series = points
    starts = np.flatnonzero(np.diff((spans[FIRST] - origin) // width, prepend=-np.inf))
    if len(starts) == spans.shape[1]:
        return points
    sizes = np.diff(starts, append=spans.shape[1])

    def where_highest(values: NDArray[np.floating]) -> NDArray[np.intp]:
        is_highest = values == np.repeat(np.fmax.reduceat(values, starts), sizes)
        return np.maximum(starts, np.maximum.reduceat(is_highest * np.arange(len(values)), starts))

    merged = np.empty((len(names), 3, len(starts)), series.dtype)
    merged[:, LOW] = np.fmin.reduceat(series[:, LOW], starts, axis=1)
    merged[:, HIGH] = np.fmax.reduceat(series[:, HIGH], starts, axis=1)
    stacks: dict[str, list[int]] = {}
    for place, name in enumerate(names):
        stacks.setdefault(name.rpartition("/")[0], []).append(place)
    lines = stacks.pop("", [])
    is_known = ~np.isnan(values := series[lines, VALUE])
    sums = np.add.reduceat(np.where(is_known, values, 0) * spans[COUNT], starts, axis=1)
    counts = np.add.reduceat(is_known * spans[COUNT], starts, axis=1)
    merged[lines, VALUE] = sums / np.where(counts > 0, counts, np.nan)
    for stack, layers in stacks.items():
        merged[layers, VALUE] = series[layers, VALUE][:, where_highest(points.get(stack)[HIGH])]
    first, last, count = spans[FIRST, starts], spans[LAST, starts + sizes - 1], spans[COUNT]
    waits = spans[WAIT:, where_highest(spans[WAIT])]
    return Points(np.array([first, last, np.add.reduceat(count, starts), *waits]), names, merged)
