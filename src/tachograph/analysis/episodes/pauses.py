"""Steady work that is often broken by long waits at one line."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from tachograph.analysis import thresholds
from tachograph.analysis.episodes import Episode
from tachograph.analysis.run import RunModel
from tachograph.analysis.time.activity import Activity, runs_a_model
from tachograph.analysis.time.lines import LineTime, Time, by_line, times_of_main
from tachograph.analysis.time.mains import Main, timelines
from tachograph.analysis.time.steps import StepSeries, step_series
from tachograph.record.frames import Frame, is_saving
from tachograph.record.tables import Steps

_MAY_BE_A_PAUSE = Activity.SAVING, Activity.DATA, Activity.DELEGATING, Activity.OTHER
_EVALUATES = re.compile(r"(?i)(?<![a-z])(?:eval|evaluate|val|valid|validate|validation|test)(?![a-z])")
_MAX_CANDIDATES, _SLICES, _CHECKED = 8, 300, 5


@dataclass(frozen=True)
class Pauses(Episode):
    """It spans the loop."""

    main: Main
    line: LineTime
    share: float
    lost_seconds: float
    usual_seconds: float  # of one
    usual_gap_seconds: float  # from the end of one to the next


class _Slice(NamedTuple):
    start: float
    end: float
    share: float  # at the line

    @property
    def seconds(self) -> float:
        return self.end - self.start


def pauses(run: RunModel) -> Pauses | None:
    main = _least_waiting(run)
    if main is None:
        return None
    series = step_series(run)
    start = run.time_on(main.node, run.common_time(series.node, series.start)) if series else 0
    end = min(main.process.ended or main.node.end, main.node.recording.stacks.end or 0)
    times = [it for it in times_of_main(main, start, end) if it.activity is not Activity.STARTING]
    total, (least, most) = sum(it.seconds for it in times), thresholds.PAUSES_SHARE
    under: Counter[Frame] = Counter()
    for time in filter(_may_be_a_pause, times):
        under.update(dict.fromkeys((frame for frame in time.stack if frame.own), time.seconds))
    candidates = [
        (it, seconds) for it, seconds in under.most_common() if least * total <= seconds <= most * total
    ]
    for frame, seconds in candidates[:_MAX_CANDIDATES]:
        for since in dict.fromkeys(
            [start, *(max(start, end - it) for it in thresholds.PAUSE_STRETCH_SECONDS)]
        ):
            slices = _slices(main, frame, since, end) if seconds >= thresholds.LOST_SECONDS else []
            if (bursts := _bursts(slices)) and _stop_the_work(run, main, frame, bursts):
                inside = sum(it.share * it.seconds for burst in bursts for it in burst) / len(bursts)
                gap = (bursts[-1][0].start - bursts[0][0].start) / (len(bursts) - 1) - inside
                line = by_line(it for it in times if frame in it.stack)[0]
                return Pauses(start, end, main, line, seconds / total, seconds, inside, max(0, gap))
    return None


def _least_waiting(run: RunModel) -> Main | None:
    """When one rank pauses, the others wait for it."""
    work: Counter[Main] = Counter()
    for slices in timelines(run).values():
        for it in slices:
            for main, seconds in it.seconds.items():
                work[main] += sum(
                    amount for doing, amount in seconds.items() if not main.waits_for_peers(*doing)
                )  # type: ignore[assignment]
    return max(work, key=work.__getitem__, default=None)


def _may_be_a_pause(time: Time) -> bool:
    """An evaluation is normal, also where it has no function of its own."""
    evaluates = any(frame.own and _EVALUATES.search(frame.source or "") for frame in time.stack)
    return time.activity in _MAY_BE_A_PAUSE and not evaluates and not runs_a_model(time.stack)


def _slices(main: Main, frame: Frame, start: float, end: float) -> list[_Slice]:
    tallies = main.node.recording.stacks.tallies(
        main.owns, lambda _, stack, __: frame in stack, start, end, _SLICES
    )
    return [
        _Slice(it.start, it.end, it.seconds.get(True, 0) / total)
        for it in tallies
        if (total := sum(it.seconds.values()))
    ]


def _bursts(slices: list[_Slice]) -> list[list[_Slice]]:
    """The stretches at the line, if it comes in several long ones with next to nothing between them."""
    parts = groupby(slices, lambda it: it.share > thresholds.PAUSE_OFF_SHARE)
    bursts = [
        burst
        for burst in (list(group) for is_on, group in parts if is_on)
        if sum(it.share * it.seconds for it in burst) >= thresholds.PAUSE_SECONDS
        and max(it.share for it in burst) >= thresholds.PAUSE_ON_SHARE
    ]
    off = sum(it.seconds for it in slices if it.share <= thresholds.PAUSE_OFF_SHARE)
    covered = sum(it.share * it.seconds for burst in bursts for it in burst)
    is_bursty = off >= thresholds.PAUSE_OFF_TIME_SHARE * sum(it.seconds for it in slices)
    is_covered = covered >= thresholds.PAUSE_COVERED_SHARE * sum(it.share * it.seconds for it in slices)
    return bursts if len(bursts) >= thresholds.MIN_PAUSES and is_bursty and is_covered else []


def _stop_the_work(run: RunModel, main: Main, frame: Frame, bursts: list[list[_Slice]]) -> bool:
    """The work between pauses comes in bursts too. Steps tell which is which, or else a long sleep does."""
    bursts = bursts[-_CHECKED:]
    cores = [[it for it in burst if it.share >= thresholds.PAUSE_CORE_SHARE] for burst in bursts]
    series = step_series(run)
    if series and series.key is not None and all(cores):
        gaps = [(old[-1].end, new[0].start) for old, new in zip(bursts, bursts[1:])]
        offset = run.time_on(series.node, run.common_time(main.node, 0))
        inside, inside_seconds = _steps_in(series, [(it[0].start, it[-1].end) for it in cores], offset)
        between, between_seconds = _steps_in(series, gaps, offset)
        if (
            inside_seconds
            and between_seconds
            and max(inside, between) >= thresholds.PAUSE_STEPS_BETWEEN * len(gaps)
        ):
            return inside / inside_seconds <= thresholds.PAUSE_STEP_RATIO * between / between_seconds
    positions = [
        position
        for burst in bursts
        for it in burst
        for position in main.node.recording.stacks.at(it.end)
        if main.owns(position.thread) and frame in position.stack
    ]
    return any(
        is_saving(it.stack)
        or (it.asleep_since is not None and it.time - it.asleep_since >= thresholds.PAUSE_SECONDS / 2)
        for it in positions
    )


def _steps_in(series: StepSeries, stretches: list[tuple[float, float]], offset: float) -> tuple[int, float]:
    """The steps between the first and the last sample of each stretch, and the time that they span."""
    steps, seconds = 0, 0.0
    for start, end in stretches:
        samples = series.node.recording.samples.between(start + offset, end + offset)
        # The one before a stretch is used only if that is too short to have two of its own.
        samples = samples[1:] if len(samples) > 2 else samples
        if counts := [it.row(Steps, series.key or 0).done or 0 for it in samples]:
            steps, seconds = steps + counts[-1] - counts[0], seconds + samples[-1].time - samples[0].time
    return steps, seconds
