"""What the heap says of a rise in memory: whether allocations pile up, or a few large ones are in flight."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from tachograph.analysis import thresholds
from tachograph.analysis.episodes.spike import spike_before
from tachograph.analysis.kills import Kill
from tachograph.analysis.node import NodeModel, cached_for_each
from tachograph.analysis.profile import heap
from tachograph.analysis.profile.history import Holdings, holdings_in
from tachograph.analysis.profile.model import Profile
from tachograph.analysis.series import Point, Trend, clamp, evenly_spaced
from tachograph.analysis.summary.reader import memory_series
from tachograph.record.frames import is_importing, is_saving
from tachograph.record.tables import JobTotals, Process


@dataclass(frozen=True)
class Accumulation:
    """The allocation points that kept gaining through a trend, and the heap at its end."""

    profile: Profile
    growers: Sequence[Holdings]
    stepped: int  # what the others gained for good, in a step or two

    @property
    def gain(self) -> int:
        return sum(grower.gain for grower in self.growers)


def accumulation(node: NodeModel, trend: Trend, final: Profile) -> Accumulation:
    """`final` is the heap at the end of the trend."""
    looks = thresholds.ACCUMULATION_LOOKS
    times = [trend.start + trend.seconds * step / looks for step in range(looks)]
    earlier = [profile for profile in heap.at_each(node, times) if profile.time < final.time]
    holdings = [each for each in holdings_in([*earlier, final]) if each.gain > 0]
    rising = [each for each in holdings if _kept_rising(each, trend)]
    steady = [each for each in rising if not each.released]
    # The teeth of a sawtooth can seem to rise by the luck of when they were seen.
    is_explained = sum(each.gain for each in steady) >= thresholds.RISE_EXPLAIN_SHARE * trend.amount
    stepped = sum(
        each.gain
        for each in holdings
        if each.allocations and not each.released and not _kept_rising(each, trend)
    )
    return Accumulation(final, steady if is_explained else rising, stepped)


def piles_up(node: NodeModel, trend: Trend, found: Accumulation, is_long: bool) -> bool | None:
    """Whether a trend is allocations piling up. None if the heap does not show what it is.

    One that `is_long` beside the run needs no more. A short one must be many allocations and no checkpoint.
    """
    least = thresholds.RISE_EXPLAIN_SHARE * trend.amount
    allocating = [each for each in found.growers if each.allocations >= thresholds.SEVERAL_ALLOCATIONS]
    if sum(each.gain for each in allocating) < least:
        return False if found.stepped >= thresholds.STEPS_EXPLAIN_SHARE * trend.amount else None
    copying = clamp(found.gain / thresholds.COPY_BYTES_PER_SECOND, thresholds.COPY_SECONDS)
    if _unhindered_seconds(node, trend.start, trend.end) < copying:
        return False
    return is_long or sum(each.gain for each in allocating if is_open_ended(each)) >= least


def is_open_ended(holdings: Holdings) -> bool:
    """Whether it gained in many allocations, and not for a checkpoint, whose size has a bound."""
    return holdings.allocations >= thresholds.MANY_ALLOCATIONS and not is_saving(holdings.largest.stack)


@cached_for_each
def open_ended_burst(node: NodeModel, kill: Kill) -> Holdings | None:
    """A line that took most of the job's memory just before a kill, in many blocks with no end in sight."""
    spike, final = spike_before(node, kill), heap.at_kill(node, kill)
    if spike is None or not final.entries:
        return None
    if _unhindered_seconds(node, spike.start, spike.end) > max(thresholds.COPY_SECONDS):
        return None  # that was long enough to show whether it piles up
    profiles = heap.at_each(node, [*_looks(spike.start, spike.end), *_highest_moments(memory_series(node))])
    earlier = [it for it in profiles if it.entries and it.time < final.time]
    first = max(0, sum(it.time <= spike.start for it in earlier) - 1)
    for whole in holdings_in([*earlier, final]):
        burst = whole.since(first)
        is_most = burst.gain > thresholds.OPEN_ENDED_SHARE * final.account.counted
        if is_most and is_open_ended(burst) and not _is_another_tooth(whole, burst.gain):
            return burst
    return None


def trend_in_the_heap(node: NodeModel, points: Sequence[Point], final: Profile) -> Trend | None:
    """The trend of the allocation points that rose evenly up to the end of the job's `points`.

    It shows a leak that those hide: one that begins late, lies under a sawtooth, or grows by copying.
    """
    start, end = points[0][0], points[-1][0]
    profiles = heap.at_each(node, [*_looks(start, end), *_highest_moments(points)])
    holdings = holdings_in([*(it for it in profiles if it.entries and it.time < final.time), final])
    least = thresholds.GROWER_MIN_SHARE * max((each.levels[-1] for each in holdings), default=0)
    cpu_times = _cpu_ms_at(node, holdings[0].times if holdings else ())
    trends = [
        trend
        for each in holdings
        if each.levels[-1] >= least and not is_importing(each.largest.stack)
        if each.largest.arena or each.allocations >= thresholds.SEVERAL_ALLOCATIONS
        if (trend := _even_rise(each, start, end, cpu_times))
    ]
    if not trends:
        return None
    most = max(trends, key=lambda trend: trend.amount)
    gain = sum(trend.rate * min(trend.seconds, most.seconds) for trend in trends)
    return most._replace(rate=gain / most.seconds)


def _kept_rising(holdings: Holdings, trend: Trend) -> bool:
    """Whether it was still gaining near the end, and not all at once. An early load is no leak."""
    times, floors = holdings.times, holdings.floors
    lately = bisect_right(times, trend.end - thresholds.STILL_RISING_TREND_SHARE * trend.seconds) - 1
    late_gain = floors[-1] - floors[max(0, min(lately, len(times) - 2))]
    if late_gain <= thresholds.STILL_RISING_SHARE * holdings.gain:
        return False
    if lately > 0 and late_gain > thresholds.JUMP_SHARE * holdings.gain:
        return False
    jump, index = max((floors[at] - floors[at - 1], at) for at in range(1, len(times)))
    unseen = min(times[index], trend.end) - max(times[index - 1], trend.start)
    return jump <= thresholds.JUMP_SHARE * holdings.gain or unseen >= thresholds.UNSEEN_SHARE * trend.seconds


def _even_rise(holdings: Holdings, start: float, end: float, cpu_times: Sequence[float]) -> Trend | None:
    """The longest stretch up to the end in which it gained evenly, unless it had let go of as much before.

    A leak keeps pace with the clock, or with the job's CPU time if the job is held up now and then.
    """
    times, floors = [min(time, end) for time in holdings.times], holdings.floors
    for first in range(len(times) - 1):
        seconds, gain = end - times[first], floors[-1] - floors[first]
        if not floors[first] or times[first] < start or seconds <= 0:
            continue
        if _is_another_tooth(holdings, gain):
            return None
        histories = (list(dict(zip(clock[first:], floors[first:])).items()) for clock in (times, cpu_times))
        if any(_occasions(it) >= thresholds.EVEN_RISE_OCCASIONS and _is_even(it) for it in histories):
            # It began unseen, at some time after the snapshot before.
            unseen = (floors[first] - floors[first - 1]) * seconds / gain if first else 0
            return Trend(max(times[first] - unseen, times[max(0, first - 1)], start), end, gain / seconds)
    return None


def _cpu_ms_at(node: NodeModel, times: Sequence[float]) -> list[int]:
    samples = (node.after(time - thresholds.SAME_MOMENT_SECONDS) or node.at(time) for time in times)
    return list(accumulate((sample.row(JobTotals).cpu_ms or 0 for sample in samples), max))


def _is_another_tooth(holdings: Holdings, gain: int) -> bool:
    """Whether it has come back from such a height before, like an evaluation that had room last time."""
    return holdings.released >= thresholds.TOOTH_HEIGHT_SHARE * gain


def _occasions(history: Sequence[Point]) -> int:
    """How often it was seen to have gained. Several snapshots of one burst count once."""
    apart = thresholds.OCCASIONS_APART_SHARE * (history[-1][0] - history[0][0])
    count, last = 1, history[0][0]
    for (_, old), (time, new) in zip(history, history[1:]):
        if new > old and time - last >= apart:
            count, last = count + 1, time
    return count


def _is_even(history: Sequence[Point]) -> bool:
    steps, (least, most) = thresholds.EVEN_RISE_STEPS, thresholds.EVEN_RISE_RATIO
    sizes = [size for _, size in evenly_spaced(history, steps)]
    mean = (sizes[-1] - sizes[0]) / steps
    return all(least * mean <= new - old <= most * mean for old, new in zip(sizes, sizes[1:]))


def _looks(start: float, end: float) -> list[float]:
    """Moments that lie closer together towards the end, so that a rise of any length has several."""
    times, back = [end], end - start
    while back > thresholds.LOOK_MIN_SECONDS:
        times.append(end - back)
        back -= min(thresholds.LOOK_STEP_SHARE * back, (end - start) / thresholds.ACCUMULATION_LOOKS)
    return times


def _highest_moments(points: Sequence[Point]) -> list[float]:
    """The top of each part of the series, where the heap shows the earlier teeth of a sawtooth."""
    size = -(-len(points) // thresholds.TOOTH_LOOKS)
    parts = (points[at : at + size] for at in range(0, len(points), size))
    return [max(part, key=lambda point: point[1])[0] + thresholds.SAME_MOMENT_SECONDS for part in parts]


def _unhindered_seconds(node: NodeModel, start: float, end: float) -> float:
    """How long it took, less the waits for a core or the disk that draw one copy out on a busy machine."""
    samples = node.between(max(start, end - thresholds.SPIKE_MAX_SECONDS), end)
    waited = 0.0
    for before, after in zip(samples, samples[1:]):
        used = before.row(JobTotals).cpu_ms, after.row(JobTotals).cpu_ms
        wants_to_run = any(row.is_runnable or row.is_in_disk_sleep for row in after.rows(Process).values())
        if wants_to_run and used[0] is not None and used[1] is not None:
            waited += max(0, after.time - max(before.time, start) - (used[1] - used[0]) / 1000)
    return end - start - waited
