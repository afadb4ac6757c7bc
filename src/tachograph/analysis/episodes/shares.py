"""Finds the episodes in which some trouble took a given share of the time, wherever they lie in a run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tachograph.analysis import thresholds
from tachograph.analysis.episodes import Episode
from tachograph.analysis.summary.intervals import Interval
from tachograph.record.tables import Summary


class Reading(NamedTuple):
    """How much of one interval the trouble took."""

    interval: Interval
    bad_ms: int
    known_ms: int  # in which it could have been seen


def reading(start: float, end: float, bad_seconds: float, known_seconds: float) -> Reading:
    """One that comes from the stacks, and so has no counters."""
    start_ms, end_ms = round(1000 * start), round(1000 * end)
    interval = Interval(end_ms, Summary(duration_ms=end_ms - start_ms), {})
    return Reading(interval, round(1000 * bad_seconds), round(1000 * known_seconds))


class Stretch(list[Reading]):
    """Readings in order of time."""

    @property
    def episode(self) -> Episode:
        return Episode(self[0].interval.start, self[-1].interval.end)

    @property
    def bad_seconds(self) -> float:
        return sum(reading.bad_ms for reading in self) / 1000

    @property
    def known_seconds(self) -> float:
        return sum(reading.known_ms for reading in self) / 1000

    def total(self, column: str) -> int:
        """The sum of a column of `Summary`."""
        return sum(getattr(reading.interval.job, column) for reading in self)


def episodes_with_share(readings: Iterable[Reading], share: float, min_seconds: float) -> list[Stretch]:
    """Each has that share, and `min_seconds` of trouble.

    The share must hold for some minutes, or over the whole run. Calm spells cut that time into episodes, so
    a trouble that keeps coming back is found even if no one visit is long.
    """
    run = Stretch(reading for reading in readings if reading.known_ms)
    lasting = [it for it in _maximal(run, share) if it.known_seconds >= thresholds.EPISODE_SECONDS]
    if not lasting and run.bad_seconds >= share * run.known_seconds:
        lasting = [run]
    parts = (part for stretch in lasting for part in between_calms(stretch, share))
    found = (
        part
        if part.bad_seconds >= share * part.known_seconds
        else max(_maximal(part, share), key=lambda it: it.bad_seconds)
        for part in parts
    )
    return [part for part in found if part.bad_seconds >= min_seconds]


def between_calms(readings: Sequence[Reading], share: float) -> Iterator[Stretch]:
    """The parts between calm spells and gaps. Each begins and ends with more than that share."""
    first = last = None
    troubled_until = reached = 0
    for index, (interval, bad_ms, known_ms) in enumerate(readings):
        start_ms = interval.start_ms
        is_after_gap = start_ms - reached > 1000 * thresholds.UNWATCHED_SECONDS
        is_after_calm = start_ms - troubled_until >= 1000 * thresholds.CALM_SECONDS
        if first is not None and last is not None and (is_after_gap or is_after_calm):
            yield Stretch(readings[first : last + 1])
            first = None
        if bad_ms > share * known_ms:
            first, last = index if first is None else first, index
        if bad_ms > thresholds.CALM_SHARE * share * known_ms:
            troubled_until = interval.end_ms
        reached = interval.end_ms
    if first is not None and last is not None:
        yield Stretch(readings[first : last + 1])


def share_of(stretches: Sequence[Stretch]) -> float:
    return min(1, sum(it.bad_seconds for it in stretches) / sum(it.known_seconds for it in stretches))


def longest(stretches: Iterable[Stretch]) -> Stretch:
    return max(stretches, key=lambda stretch: stretch.episode.seconds)


def extent(episodes: Iterable[Episode]) -> tuple[float, float, tuple[Episode, ...]]:
    """The first fields of a `Recurring`. Episodes that overlap become one."""
    joined: list[Episode] = []
    for episode in sorted(episodes, key=lambda it: it.start):
        before = joined.pop() if joined and episode.start <= joined[-1].end else episode
        joined.append(Episode(before.start, max(before.end, episode.end)))
    most = max(joined, key=lambda it: it.seconds)
    return most.start, most.end, tuple(joined)


class _Segment(NamedTuple):
    first: int
    stop: int
    low: float  # the running score before it
    high: float  # and after it
    lower: int  # the place of the latest earlier segment that began lower, or -1


def _maximal(readings: Sequence[Reading], share: float) -> list[Stretch]:
    """Every stretch that exceeds the share, and would exceed it by less if it were cut or extended.

    These are the maximal scoring subsequences of Ruzzo and Tompa, found in one pass.
    """
    found: list[_Segment] = []
    score = 0.0
    for index, (_, bad_ms, known_ms) in enumerate(readings):
        first, low = index, score
        score += bad_ms - share * known_ms
        if score <= low:
            continue
        lower = len(found) - 1
        while True:
            while lower >= 0 and found[lower].low >= low:
                lower = found[lower].lower
            if lower < 0 or found[lower].high >= score:
                break
            joined = found[lower]
            del found[lower:]
            first, low, lower = joined.first, joined.low, joined.lower
        found.append(_Segment(first, index + 1, low, score, lower))
    return [Stretch(readings[segment.first : segment.stop]) for segment in found]
