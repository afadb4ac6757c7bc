"""Arithmetic on series of points in time. It knows nothing of records."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple, TypeVar

from tachograph.analysis import thresholds

Point = tuple[float, float]
Number = TypeVar("Number", int, float)


class Span(NamedTuple):
    """A stretch of time."""

    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start


class Trend(NamedTuple):
    """A stretch of time in which a series rose steadily."""

    start: float
    end: float
    rate: float  # per second

    @property
    def seconds(self) -> float:
        return self.end - self.start

    @property
    def amount(self) -> float:
        return self.rate * self.seconds


def highest(values: Iterable[Number | None]) -> Number | None:
    """The highest of the values that are known."""
    return max((value for value in values if value is not None), default=None)


def increase(before: int | None, after: int | None) -> int | None:
    """By how much a counter rose, if both readings are known."""
    return None if before is None or after is None else after - before


def clamp(value: float, bounds: tuple[float, float]) -> float:
    return max(bounds[0], min(value, bounds[1]))


def duration(points: Sequence[tuple[float, object]]) -> float:
    return points[-1][0] - points[0][0] if points else 0.0


def steady_trend(
    points: Sequence[Point], min_seconds: float, min_amount: float, may_pause: bool = False
) -> Trend | None:
    """The longest stretch, up to the last point, in which the floor of a series never stopped rising.

    The floor is what is never given back later, so a sawtooth has a level one. It must rise in each
    of several equal steps, which warm-up, a plateau and a single jump do not. With `may_pause` it may rest
    once, as for an evaluation or a stalled disk, if it then goes on as before.
    """
    if len(points) < thresholds.TREND_MIN_POINTS:
        return None
    times, values = zip(*points)
    floors = list(accumulate(reversed(values), min))[::-1]
    highs = list(accumulate(values, max))
    end, whole = times[-1], times[-1] - times[0]
    tests = [(*evenness, False) for evenness in thresholds.TREND_EVENNESS]
    if may_pause:
        tests.append((*thresholds.TREND_EVENNESS_WITH_PAUSE, True))
    for seconds in _window_lengths(whole, min_seconds):
        for steps, min_share, has_pause in tests:
            edges = [bisect_left(times, end - seconds * (1 - step / steps)) for step in range(steps + 1)]
            rises = [floors[after] - floors[before] for before, after in zip(edges, edges[1:])]
            amount = _even_gain(_without_a_pause(rises, min_share) if has_pause else rises, min_share)
            if amount is None or amount < min_amount:
                continue
            first = edges[0]
            lately = range(bisect_left(times, end - thresholds.TOOTH_LOOKBACK_RATIO * seconds), first)
            last_fall = max((values[index] - floors[index] for index in lately), default=0)
            is_another_tooth = (
                last_fall > thresholds.TOOTH_FALL_SHARE * amount
                or highs[first] > floors[first] + thresholds.TOOTH_HEIGHT_SHARE * amount
            )
            if not (is_another_tooth and seconds < thresholds.TREND_WHOLE_SHARE * whole):
                return Trend(end - seconds, end, amount / seconds)
    return None


def _even_gain(rises: list[float], min_share: float) -> float | None:
    """The sum of the rises if they are even. One-off jumps, and a sawtooth's last tooth, count as typical."""
    typical = sorted(rises)[len(rises) // 2]
    if min(rises) <= min_share * typical or rises[0] > thresholds.TREND_FIRST_STEP_RATIO * typical:
        return None
    return sum(rise if rise <= thresholds.TREND_JUMP_RATIO * typical else typical for rise in rises)


def _without_a_pause(rises: list[float], min_share: float) -> list[float]:
    """The rises without their slack steps, if those make one pause in the middle."""
    least = min_share * sorted(rises)[int(len(rises) * thresholds.PAUSE_TYPICAL_QUANTILE)]
    slack = [step for step, rise in enumerate(rises) if rise <= least]
    if not slack or slack[0] < thresholds.PAUSE_MIN_STEPS_BEFORE:
        return rises
    if slack[-1] >= min(len(rises) - 1, slack[0] + int(len(rises) * thresholds.PAUSE_MAX_SHARE)):
        return rises
    before, after = rises[: slack[0]], rises[slack[-1] + 1 :]
    # A plateau that ends in a jump is no pause: the rise must go on as before.
    goes_on = max(after) <= thresholds.TREND_JUMP_RATIO * max(before)
    return before + after if goes_on else rises


def _window_lengths(whole: float, shortest: float) -> Iterator[float]:
    skipped = 0.0
    while whole - skipped >= max(shortest, thresholds.RESOLUTION_SECONDS):
        yield whole - skipped
        step = max(thresholds.WINDOW_STEP_SHARE * skipped, thresholds.WINDOW_MIN_STEP_SHARE * whole)
        skipped += min(step, thresholds.WINDOW_MAX_STEP_SHARE * (whole - skipped))


def floor_rise(points: Sequence[Point], since: float) -> float:
    """How far its lowest point rose, from the first third of the time since then to the last."""
    times, values = zip(*points)
    third = (times[-1] - since) / 3
    first = values[bisect_left(times, since) : bisect_left(times, since + third) + 1]
    last = values[bisect_left(times, times[-1] - third) :]
    return float(min(last) - min(first))


def evenly_spaced(points: Sequence[Point], count: int) -> list[Point]:
    """The series at `count` equal steps, along straight lines between its points. It must have two."""
    times = [time for time, _ in points]
    spaced = []
    for step in range(count + 1):
        time = times[0] + (times[-1] - times[0]) * step / count
        index = bisect_left(times, time, 1, len(times) - 1)
        (before, old), (after, new) = points[index - 1 : index + 1]
        spaced.append((time, old + (new - old) * (time - before) / (after - before)))
    return spaced
