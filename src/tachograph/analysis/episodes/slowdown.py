"""Steps that take longer than they did."""

from __future__ import annotations

import statistics
from collections import Counter
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from tachograph.analysis import thresholds
from tachograph.analysis.episodes import Episode, Recurring, shares
from tachograph.analysis.run import RunModel
from tachograph.analysis.series import clamp
from tachograph.analysis.time.activity import Activity
from tachograph.analysis.time.lines import LineTime, Time, by_line, times_of
from tachograph.analysis.time.mains import Main, loop_seconds, mains_by_node, timelines
from tachograph.analysis.time.steps import StepCount, StepSeries, step_series, typical_seconds
from tachograph.record.frames import Frame
from tachograph.record.stacks import WAITED_FOR_CORE

_NORMAL = Activity.STARTING, Activity.EVALUATING, Activity.SAVING


class GrownLine(NamedTuple):
    """A line's seconds in each step, before and after."""

    main: Main
    time: LineTime
    before: float
    after: float


@dataclass(frozen=True)
class Slowdown(Recurring):
    """Times are those of the node whose steps were counted. The details are the longest episode's."""

    series: StepSeries
    before: float  # seconds a step
    after: float  # at the episode's slowest
    lost_seconds: float
    line: GrownLine | None


class _Window(NamedTuple):
    start: float
    end: float
    steps: int
    loop_seconds: float
    typical: float  # of a step


def slowdown(run: RunModel) -> Slowdown | None:
    series = step_series(run)
    windows = _windows(run, series) if series else []
    early = windows[: max(2, round(thresholds.SLOWDOWN_RUN_SHARE * len(windows)))]
    if not series or not early or len(windows) < 2 * len(early):
        return None
    pace = statistics.median(it.typical for it in early)
    least = min(thresholds.EPISODE_SECONDS, thresholds.SLOWDOWN_RUN_SHARE * (series.end - series.start))
    runs = groupby(windows[len(early) :], lambda it: it.typical >= thresholds.SLOWDOWN_RATIO * pace)
    slow = [
        each
        for each in (list(group) for is_slow, group in runs if is_slow)
        if len(each) > 1 and each[-1].end - each[0].start >= least
    ]
    lost = sum(it.loop_seconds - it.steps * pace for each in slow for it in each)
    if lost < thresholds.LOST_SECONDS:
        return None
    longest = max(slow, key=lambda each: each[-1].end - each[0].start)
    later = longest[len(longest) // 2 :]
    line, queued = _growth(
        run, series, Episode(early[0].start, early[-1].end), Episode(later[0].start, later[-1].end)
    )
    after = statistics.median(it.typical for it in later)
    if queued > (after - pace) / 2:
        return None  # it did no more work, and only had to wait for a core
    if line and line.after - line.before < thresholds.LINE_SHARE * (after - pace):
        line = None
    extent = shares.extent(Episode(each[0].start, each[-1].end) for each in slow)
    return Slowdown(*extent, series, pace, after, lost, line)


def _windows(run: RunModel, series: StepSeries) -> list[_Window]:
    length = clamp(
        (series.end - series.start) / thresholds.SLOWDOWN_WINDOWS, thresholds.SLOWDOWN_WINDOW_SECONDS
    )
    in_loop = _on_the_loops_clock(run, series)
    windows, first = [], 0
    for index, count in enumerate(series.counts):
        old, counts = series.counts[first], in_loop[first : index + 1]
        if count.time - old.time >= length:
            seconds = counts[-1].time - counts[0].time
            windows.append(
                _Window(
                    old.time,
                    count.time,
                    count.steps - old.steps,
                    seconds,
                    typical_seconds(counts, series.source),
                )
            )
            first = index
    return windows


def _on_the_loops_clock(run: RunModel, series: StepSeries) -> list[StepCount]:
    """The counts, by a clock that stands still during evaluation, saving and compilation."""
    slices, index, skipped, found = timelines(run).get(series.node, []), 0, 0.0, []

    def skipped_in(at: int, until: float) -> float:
        each, (start, end) = slices[at].seconds.values(), slices[at][:2]
        total = sum(sum(seconds.values()) for seconds in each)
        return (1 - sum(map(loop_seconds, each)) / total) * max(0, min(end, until) - start) if total else 0

    for time, steps in series.counts:
        while index < len(slices) and slices[index].end <= time:
            skipped, index = skipped + skipped_in(index, time), index + 1
        found.append(
            StepCount(time - skipped - (skipped_in(index, time) if index < len(slices) else 0), steps)
        )
    return found


def _growth(
    run: RunModel, series: StepSeries, before: Episode, after: Episode
) -> tuple[GrownLine | None, float]:
    """The line that grew most in any rank, and by how much that rank's wait for a core did, in each step."""
    grown: list[tuple[GrownLine, float]] = []
    steps = [series.steps_at(it.end) - series.steps_at(it.start) for it in (before, after)]
    for node, mains in mains_by_node(run).items():
        offset = run.time_on(node, run.common_time(series.node, 0))
        processes = [main.process for main in mains]
        old, new = (times_of(node, processes, it.start + offset, it.end + offset) for it in (before, after))
        for main in mains:
            own = [
                [it for it in times if it.process is main.process and _is_own_work(main, it)]
                for times in (old, new)
            ]
            earlier: Counter[Frame] = Counter({it.line: it.seconds / steps[0] for it in by_line(own[0])})
            queued = [sum(it.seconds for it in times if it.state == WAITED_FOR_CORE) for times in own]
            grown += [
                (
                    GrownLine(main, it, earlier[it.line], it.seconds / steps[1]),
                    queued[1] / steps[1] - queued[0] / steps[0],
                )
                for it in by_line(own[1])
            ]
    return max(grown, key=lambda it: it[0].after - it[0].before, default=(None, 0))


def _is_own_work(main: Main, time: Time) -> bool:
    return not main.is_waiting(time.activity, time.state) and time.activity not in _NORMAL
