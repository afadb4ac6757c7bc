"""Growth and stall arithmetic, shared by the verdict and the recorder's live warning."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

Point = tuple[float, float]

# How many steps, and the least share of a typical rise that each must have. A leak of a few epochs
# has too few stairs for seven steps, but they are all alike.
_EVENNESS = ((7, 0.3), (5, 0.75))
_STEPS_AROUND_A_PAUSE = 15
# Pools and watchdogs poll, so an idle job is not quite still.
IDLE_CPU_MS_PER_SECOND, IDLE_CPU_BURST_MS = 20, 40


class Growth(NamedTuple):
    start: float
    end: float
    rate: float  # per second

    @property
    def seconds(self) -> float:
        return self.end - self.start

    @property
    def amount(self) -> float:
        return self.rate * self.seconds


def steady_growth(
    points: Sequence[Point], min_seconds: float, min_amount: float, may_pause: bool = False
) -> Growth | None:
    """The longest stretch, up to the last point, in which the floor of a series never stopped rising.

    The floor is what is never given back later, so a sawtooth has a level one. It must rise in each
    of several equal steps, which warm-up, a plateau and a single jump do not. With `may_pause` it may rest
    once, as for an evaluation or a stalled disk, if it then goes on as before.
    """
    if len(points) <= 7:
        return None
    times, values = zip(*points)
    floors = list(accumulate(reversed(values), min))[::-1]
    highs = list(accumulate(values, max))
    end, span = times[-1], times[-1] - times[0]
    for seconds in _window_lengths(span, min_seconds):
        for steps, least_share in _EVENNESS + ((_STEPS_AROUND_A_PAUSE, 0.3),) * may_pause:
            edges = [bisect_left(times, end - seconds * (1 - step / steps)) for step in range(steps + 1)]
            rises = [floors[after] - floors[before] for before, after in zip(edges, edges[1:])]
            if steps == _STEPS_AROUND_A_PAUSE:
                rises = _without_a_pause(rises, least_share)
            typical = sorted(rises)[len(rises) // 2]
            if min(rises) <= least_share * typical or rises[0] > 2 * typical:
                continue
            # One-off jumps, and the last tooth of a sawtooth, are no part of the rate.
            amount = sum(rise if rise <= 2.5 * typical else typical for rise in rises)
            lately = range(bisect_left(times, end - 3 * seconds), edges[0])
            last_fall = max((values[index] - floors[index] for index in lately), default=0)
            is_another_tooth = last_fall > amount / 4 or highs[edges[0]] > floors[edges[0]] + amount / 2
            if amount >= min_amount and not (seconds < span * 2 / 3 and is_another_tooth):
                return Growth(end - seconds, end, amount / seconds)
    return None


def _without_a_pause(rises: list[float], least_share: float) -> list[float]:
    """One run of slack steps, in the middle, for up to two fifths of the time."""
    least = least_share * sorted(rises)[len(rises) * 2 // 3]
    slack = [step for step, rise in enumerate(rises) if rise <= least]
    if slack and slack[0] > 1 and slack[-1] < min(len(rises) - 1, slack[0] + len(rises) * 2 // 5):
        return rises[: slack[0]] + rises[slack[-1] + 1 :]
    return rises


def rough_rise(points: Sequence[Point], since: float) -> float:
    """How far its floor or its ceiling rose, from the first third of the time since then to the last."""
    times, values = zip(*points)
    third = (times[-1] - since) / 3
    first = values[bisect_left(times, since) : bisect_left(times, since + third) + 1]
    last = values[bisect_left(times, times[-1] - third) :]
    return float(max(min(last) - min(first), max(last) - max(first)))


def evenly_spaced(points: Sequence[Point], count: int) -> list[Point]:
    """Along straight lines between the points, of which there must be two."""
    times = [time for time, _ in points]
    spaced = []
    for step in range(count + 1):
        time = times[0] + (times[-1] - times[0]) * step / count
        index = bisect_left(times, time, 1, len(times) - 1)
        (before, old), (after, new) = points[index - 1 : index + 1]
        spaced.append((time, old + (new - old) * (time - before) / (after - before)))
    return spaced


def _window_lengths(span: float, shortest: float) -> Iterator[float]:
    skipped = 0.0
    while span - skipped >= max(shortest, 0.001):
        yield span - skipped
        skipped += min(max(skipped / 2, span / 1000), (span - skipped) / 10)


def seconds_until_full(points: Sequence[Point], limit: float) -> float | None:
    """When steady growth will reach the limit, if it has lasted long enough to be believed."""
    if not points or points[-1][1] < limit / 2:
        return None
    span = points[-1][0] - points[0][0]
    growth = steady_growth(points, max(3, min(span / 4, 600)), limit / 20, may_pause=True)
    if growth is None:
        return None
    remaining = max(0, limit - points[-1][1]) / growth.rate
    return remaining if remaining <= 2 * growth.seconds else None


class Stretch(NamedTuple):
    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start


def stretches(steps: Sequence[tuple[float, bool]]) -> list[Stretch]:
    """Join consecutive true steps. Each step describes the time since the step before it."""
    found: list[Stretch] = []
    for (before, _), (now, holds) in zip(steps, steps[1:]):
        if holds:
            continues = found and found[-1].end == before
            found.append(Stretch(found.pop().start if continues else before, now))
    return found


def above_trickle(counter: Sequence[Point], rate: float, burst: float) -> list[bool]:
    """For each point of a counter, whether it rose by more than a background trickle explains."""
    flags, backlog = [False], 0.0
    for (before, old), (now, new) in zip(counter, counter[1:]):
        backlog = max(0.0, backlog + new - old - rate * (now - before))
        flags.append(backlog > burst)
        backlog = min(backlog, burst)
    return flags[: len(counter)]
