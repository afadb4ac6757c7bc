"""Many nodes at a glance, with those that differ from the rest first."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tachograph.record.events import JobExited
from tachograph.timeline import signals
from tachograph.timeline.decode import Floats
from tachograph.timeline.index import FINEST_SECONDS, grain
from tachograph.timeline.model import GpuMeasure, HeatMap, HeatNode, HeatRow, Marker, RowKind
from tachograph.timeline.points import COUNT, FIRST, HIGH, LAST, VALUE, Points
from tachograph.timeline.signals import of_gpu
from tachograph.timeline.track import Track

_MOST_PIXELS_PER_COLUMN = 10
_FEWEST_COLUMNS = 40  # below this, reading the samples of every node is worth its cost
_STANDS_OUT = 10  # percentage points
_SUBJECTS = {
    "gpu_utilization": "{} utilization",
    "gpu_memory": "{} memory",
    "host_memory": "Host memory",
    "container_memory": "Container memory",
}


class _NodeValues(NamedTuple):
    node: str
    kind: RowKind
    label: str
    device: str | None


def heat_map(
    tracks: list[Track], start: float, end: float, pixels: int, measure: GpuMeasure, markers: list[Marker]
) -> HeatMap:
    """Recorders on one machine share its rows."""
    # A column is as wide as the points of one level of the index, so that no more are read than are shown.
    step = grain((end - start) / max(pixels / _MOST_PIXELS_PER_COLUMN, _FEWEST_COLUMNS))
    if end - start >= _FEWEST_COLUMNS * FINEST_SECONDS:
        step = max(step, FINEST_SECONDS)
    edges = step * np.arange(start // step, math.ceil(end / step) + 1)
    lines: dict[_NodeValues, Floats] = {}
    for track in tracks:
        for line, cells in _lines(track, track.points(start, end, step, is_detailed=False), edges):
            lines[line] = np.fmax(lines[line], cells) if line in lines else cells
    oddities = _oddities(lines)
    names = {track.id: track.name for track in tracks}
    # A job that is doing well has workers end badly too.
    failed = {track.id for track in tracks if (ended := track.recording.first(JobExited)) and ended.status}
    faults = {
        names[marker.node]: marker
        for marker in reversed(markers)
        if marker.is_fault and (marker.kind != "exit" or marker.node in failed)
    }
    ids = {track.name: track.id for track in reversed(tracks)} | {name: faults[name].node for name in faults}
    rows: dict[str, list[HeatRow]] = {name: [] for name in names.values()}
    shown = [line for line in lines if line.kind == measure or line.device is None]
    for line, values in zip(shown, _listed(np.array([lines[line] for line in shown]))):
        rows[line.node].append(HeatRow(line.kind, line.label, values))

    def rank(name: str) -> tuple[float, float]:
        return faults[name].time if name in faults else math.inf, -oddities.get(name, (0, ""))[0]

    def reason(name: str) -> str | None:
        return faults[name].text if name in faults else oddities[name][1] if name in oddities else None

    nodes = [HeatNode(ids[name], name, reason(name), rows[name]) for name in sorted(rows, key=rank)]
    return HeatMap(measure, ((edges[:-1] + edges[1:]) / 2).round(3).tolist(), nodes)


def _lines(track: Track, points: Points, edges: Floats) -> Iterator[tuple[_NodeValues, Floats]]:
    busy: dict[_NodeValues, str] = {}
    shares: dict[_NodeValues, tuple[str, str]] = {}
    for key, gpu in sorted(track.gpus.items()):
        label, device = f"GPU {key}", str(gpu.uuid)
        busy[_NodeValues(track.name, "gpu_utilization", label, device)] = of_gpu(key, "utilization")
        line = _NodeValues(track.name, "gpu_memory", label, device)
        shares[line] = of_gpu(key, "memory_used"), of_gpu(key, "memory_total")
    shares[_NodeValues(track.name, "host_memory", "Host memory", None)] = (
        signals.HOST_USED,
        signals.HOST_TOTAL,
    )
    if signals.LIMIT in points.names:
        shares[_NodeValues(track.name, "container_memory", "Container memory", None)] = (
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
    holds = (latest >= 0) & (np.append(first[1:] - last[:-1], np.inf)[latest] <= track.longest_wait)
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


def _oddities(lines: dict[_NodeValues, Floats]) -> dict[str, tuple[float, str]]:
    """For each node that stands out, how far its oddest row is from the median of its kind, and in words."""
    found: list[tuple[float, str, str]] = []
    for kind, subject in _SUBJECTS.items():
        own = [line for line in lines if line.kind == kind]
        if len(own) < 3:
            continue
        cells = np.array([lines[line] for line in own])
        is_known = ~np.isnan(cells)
        known = is_known.sum(axis=0)
        median = np.sort(cells, axis=0)[(known - 1) // 2, np.arange(len(known))]
        apart = np.where(is_known, cells - median, 0)
        # Memory need be out of line only once to kill; utilization is noisy, so its mean counts.
        if kind == "gpu_utilization":
            scores, when = apart.sum(axis=1) / np.maximum(1, is_known.sum(axis=1)), "on average"
        else:
            scores, when = apart.max(axis=1), "at its worst"
        for place in np.flatnonzero(abs(scores) >= _STANDS_OUT).tolist():
            score, line = float(scores[place]), own[place]
            side = f"{abs(score):.0f} points {'above' if score > 0 else 'below'} the median"
            found.append((abs(score), line.node, f"{subject.format(line.label)} is {side} {when}."))
        is_usual = known > len(own) / 2
        missing = 100 * (is_usual & ~is_known).sum(axis=1) / max(1, is_usual.sum())
        for place in np.flatnonzero(missing >= _STANDS_OUT).tolist():
            line, share = own[place], float(missing[place])
            found.append(
                (share, line.node, f"{subject.format(line.label)} is unknown {share:.0f}% of the time.")
            )
    return {node: (score, text) for score, node, text in sorted(found)}


def _listed(cells: Floats) -> list[list[int | None]]:
    is_unknown = np.isnan(cells)
    listed: list[list[int | None]] = np.where(is_unknown, 0, cells).round().astype(np.int64).tolist()
    for row, column in np.argwhere(is_unknown).tolist():
        listed[row][column] = None
    return listed
