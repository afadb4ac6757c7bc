"""The heat map: many nodes at a glance, with the outliers first."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tachograph.record.events import JobExited
from tachograph.record.sample_arrays import Floats
from tachograph.timeline import signals
from tachograph.timeline.index import FINEST_SECONDS, point_width
from tachograph.timeline.model import GpuMeasure, HeatMap, HeatNode, HeatRow, Marker, RowKind
from tachograph.timeline.points import COUNT, FIRST, HIGH, LAST, VALUE, Points
from tachograph.timeline.signals import of_gpu
from tachograph.timeline.track import Track

_MAX_COLUMN_PIXELS = 10
_MIN_COLUMNS = 40  # below this, reading the samples of every node is worth its cost
_MIN_OUTLIER_PERCENT = 10  # points from the median, or the share of the time that a value is unknown
_MIN_COMPARED_ROWS = 3  # of two, neither is the odd one
_SUBJECTS = {
    "gpu_utilization": "{} utilization",
    "gpu_memory": "{} memory",
    "host_memory": "Host memory",
    "container_memory": "Container memory",
}


class _RowKey(NamedTuple):
    """Identifies one row of a node's strip. `device` is a GPU's UUID."""

    node: str
    kind: RowKind
    label: str
    device: str | None


def heat_map(
    tracks: list[Track],
    start: float,
    end: float,
    pixels: int,
    measure: GpuMeasure,
    markers: list[Marker],
    blamed: str | None = None,
) -> HeatMap:
    """The heat map from `start` to `end`. Recorders on one machine share its rows."""
    # A column is as wide as the points of one level of the index, so that no more are read than are shown.
    step = point_width((end - start) / max(pixels / _MAX_COLUMN_PIXELS, _MIN_COLUMNS))
    if end - start >= _MIN_COLUMNS * FINEST_SECONDS:
        step = max(step, FINEST_SECONDS)
    edges = step * np.arange(start // step, math.ceil(end / step) + 1)
    cells_by_row: dict[_RowKey, Floats] = {}
    for track in tracks:
        for row, cells in _row_cells(track, track.points(start, end, step, is_detailed=False), edges):
            cells_by_row[row] = np.fmax(cells_by_row[row], cells) if row in cells_by_row else cells
    outliers = _outliers(cells_by_row)
    names = {track.id: track.name for track in tracks}
    # A job that is doing well has workers end badly too.
    failed = {track.id for track in tracks if (ended := track.recording.first(JobExited)) and ended.status}
    if len(failed) == len(tracks) > 1:  # an exit that all share tells no node from another
        failed = {key for key in failed if names[key] == blamed}
    faults = {
        names[marker.node]: marker
        for marker in reversed(markers)
        if marker.is_fault and (marker.kind != "exit" or marker.node in failed)
    }
    ids = {track.name: track.id for track in reversed(tracks)} | {name: faults[name].node for name in faults}
    rows: dict[str, list[HeatRow]] = {name: [] for name in names.values()}
    shown = [row for row in cells_by_row if row.kind == measure or row.device is None]
    for row, values in zip(shown, _as_lists(np.array([cells_by_row[row] for row in shown]))):
        rows[row.node].append(HeatRow(row.kind, row.label, values))

    def order(name: str) -> tuple[bool, float, float]:
        return (
            name != blamed,
            faults[name].time if name in faults else math.inf,
            -outliers.get(name, (0, ""))[0],
        )

    def reason(name: str) -> str | None:
        if name in faults:
            return faults[name].text
        if name == blamed:
            return "The verdict is about this node."
        return outliers[name][1] if name in outliers else None

    nodes = [HeatNode(ids[name], name, reason(name), rows[name]) for name in sorted(rows, key=order)]
    return HeatMap(measure, ((edges[:-1] + edges[1:]) / 2).round(3).tolist(), nodes)


def _row_cells(track: Track, points: Points, edges: Floats) -> Iterator[tuple[_RowKey, Floats]]:
    """Each of one recorder's rows, with its percentage in every column."""
    busy: dict[_RowKey, str] = {}
    shares: dict[_RowKey, tuple[str, str]] = {}
    for key, gpu in sorted(track.gpus.items()):
        label, device = f"GPU {key}", str(gpu.uuid)
        busy[_RowKey(track.name, "gpu_utilization", label, device)] = of_gpu(key, "utilization")
        row = _RowKey(track.name, "gpu_memory", label, device)
        shares[row] = of_gpu(key, "memory_used"), of_gpu(key, "memory_total")
    shares[_RowKey(track.name, "host_memory", "Host memory", None)] = (
        signals.HOST_USED,
        signals.HOST_TOTAL,
    )
    if signals.LIMIT in points.names:
        shares[_RowKey(track.name, "container_memory", "Container memory", None)] = (
            signals.HELD,
            signals.LIMIT,
        )
    parts, wholes = (np.array([points.get(name)[HIGH] for name in names]) for names in zip(*shares.values()))
    percents = 100 * parts / np.where(wholes > 0, wholes, np.nan)
    values = np.array([*(points.get(name)[VALUE] for name in busy.values()), *percents])
    return zip([*busy, *shares], _cells(track, points, values, len(busy), edges - track.offset))


def _cells(track: Track, points: Points, values: NDArray[np.floating], means: int, edges: Floats) -> Floats:
    """For each column, the mean of the first `means` rows of `values` and the peak of the others."""
    first, last, count = points.spans[[FIRST, LAST, COUNT]]
    cells = np.full((len(values), len(edges) - 1), np.nan)
    if not len(first):
        return cells
    # Where columns are closer than samples, a sample holds until the next, unless that one is missing.
    latest = np.searchsorted(first, edges[:-1]) - 1
    holds = (latest >= 0) & (np.append(first[1:] - last[:-1], np.inf)[latest] <= track.gap_threshold)
    holds |= (latest >= 0) & (last[latest] >= edges[:-1])
    inside = slice(np.searchsorted(last, edges[0]), np.searchsorted(first, edges[-1], "right"))
    columns = (np.searchsorted(edges, (first + last)[inside] / 2, "right") - 1).clip(0, len(edges) - 2)
    starts = np.flatnonzero(np.diff(columns, prepend=-1))
    holds[columns] = False
    cells[:, holds] = values[:, latest[holds]]
    if len(starts) == len(columns):
        cells[:, columns] = values[:, inside]
        return cells
    weights = ~np.isnan(values[:means, inside]) * count[inside]
    sums = np.add.reduceat(np.fmax(values[:means, inside], 0) * weights, starts, axis=1)
    counts = np.add.reduceat(weights, starts, axis=1)
    cells[:means, columns[starts]] = sums / np.where(counts > 0, counts, np.nan)
    cells[means:, columns[starts]] = np.fmax.reduceat(values[means:, inside], starts, axis=1)
    return cells


def _outliers(cells_by_row: dict[_RowKey, Floats]) -> dict[str, tuple[float, str]]:
    """For each node that stands out, how far its worst row is from the median of its kind, and a sentence."""
    found: list[tuple[float, str, str]] = []
    for kind, subject in _SUBJECTS.items():
        own = [row for row in cells_by_row if row.kind == kind]
        if len(own) < _MIN_COMPARED_ROWS:
            continue
        cells = np.array([cells_by_row[row] for row in own])
        is_known = ~np.isnan(cells)
        known = is_known.sum(axis=0)
        median = np.sort(cells, axis=0)[(known - 1) // 2, np.arange(len(known))]
        deviations = np.where(is_known, cells - median, 0)
        # One peak of memory is enough to kill; utilization is noisy, so its mean counts.
        if kind == "gpu_utilization":
            scores, when = deviations.sum(axis=1) / np.maximum(1, is_known.sum(axis=1)), "on average"
        else:
            scores, when = deviations.max(axis=1), "at its worst"
        for place in np.flatnonzero(abs(scores) >= _MIN_OUTLIER_PERCENT).tolist():
            score, row = float(scores[place]), own[place]
            side = f"{abs(score):.0f} points {'above' if score > 0 else 'below'} the median"
            found.append((abs(score), row.node, f"{subject.format(row.label)} is {side} {when}."))
        is_usual = known > len(own) / 2
        missing = 100 * (is_usual & ~is_known).sum(axis=1) / max(1, is_usual.sum())
        for place in np.flatnonzero(missing >= _MIN_OUTLIER_PERCENT).tolist():
            row, share = own[place], float(missing[place])
            found.append(
                (share, row.node, f"{subject.format(row.label)} is unknown {share:.0f}% of the time.")
            )
    return {node: (score, text) for score, node, text in sorted(found)}


def _as_lists(cells: Floats) -> list[list[int | None]]:
    """The cells as whole numbers, with None for NaN."""
    is_unknown = np.isnan(cells)
    listed: list[list[int | None]] = np.where(is_unknown, 0, cells).round().astype(np.int64).tolist()
    for row, column in np.argwhere(is_unknown).tolist():
        listed[row][column] = None
    return listed
