"""Averages over time. Samples come faster when things happen, so counting them would mislead."""

from __future__ import annotations

from collections.abc import Sequence


def mean_over_time(points: Sequence[tuple[float, float]]) -> float:
    """Each value stands for the time since the point before it."""
    seconds = span(points)
    weighted = sum(value * (now - before) for (before, _), (now, value) in zip(points, points[1:]))
    return weighted / seconds if seconds else 0.0


def span(points: Sequence[tuple[float, object]]) -> float:
    return points[-1][0] - points[0][0] if points else 0.0
