"""Averages over time. Samples come faster when things happen, so counting them would mislead."""

from __future__ import annotations

from collections.abc import Sequence
from heapq import nlargest

_ODD_GAPS = 4


def mean_over_time(points: Sequence[tuple[float, float]]) -> float:
    """Each value stands for the time since the point before it, but a late one not for all of its delay."""
    gaps = [now - before for (before, _), (now, _) in zip(points, points[1:])]
    usual = min(nlargest(_ODD_GAPS + 1, gaps), default=0)
    weights = [min(gap, usual) for gap in gaps]
    total = sum(weights)
    return sum(value * weight for (_, value), weight in zip(points[1:], weights)) / total if total else 0.0


def span(points: Sequence[tuple[float, object]]) -> float:
    return points[-1][0] - points[0][0] if points else 0.0
