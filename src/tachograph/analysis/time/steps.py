"""How many steps the job had made by each moment, from whatever shows that."""

from __future__ import annotations

import itertools
import re
import statistics
from bisect import bisect_right
from collections import Counter, defaultdict
from typing import NamedTuple

from tachograph.analysis import thresholds
from tachograph.analysis.node import NodeModel, cached
from tachograph.analysis.run import RunModel
from tachograph.analysis.time.mains import Main, all_mains
from tachograph.record.collectives import CallSite
from tachograph.record.marks import read_marks
from tachograph.record.tables import Steps

OUTPUT, MARKS, COLLECTIVES, RHYTHM = "output", "marks", "collectives", "rhythm"

_STEP_MARK = re.compile(r"(?i)(?:step|iter(?:ation)?|batch)\W*(\d{1,12})?$")


class StepCount(NamedTuple):
    """The steps that had been made when a counter moved."""

    time: float
    steps: int


class StepSeries(NamedTuple):
    """One node's counter. A long run has only some of its moves."""

    node: NodeModel
    source: str
    counts: list[StepCount]
    key: int | None = None  # of its rows of `Steps`

    @property
    def start(self) -> float:
        return self.counts[0].time

    @property
    def end(self) -> float:
        return self.counts[-1].time

    def steps_at(self, time: float) -> float:
        index = min(max(1, bisect_right(self.counts, (time, 0))), len(self.counts) - 1)
        before, after = self.counts[index - 1 : index + 1]
        share = min(max(0, (time - before.time) / (after.time - before.time)), 1)
        return before.steps + share * (after.steps - before.steps)


class Progress(NamedTuple):
    """The steps that were seen, and the time that a typical one took."""

    steps: int | None
    seconds_per_step: float
    source: str


@cached
def step_series(run: RunModel) -> StepSeries | None:
    """Ranks keep step, so one node's stands for all. What the job itself calls a step comes first."""
    printing = next((node for node in run.nodes if _counters_in(node)), None)
    mains = all_mains(run)
    return (
        _from_marks(run.nodes[0])
        or (printing and _from_output(printing))
        or (_from_collectives(mains[0]) if mains and mains[0].group else None)
    )


def progress(run: RunModel) -> Progress | None:
    if series := step_series(run):
        return Progress(series.counts[-1].steps, typical_seconds(series.counts, series.source), series.source)
    seconds = next(filter(None, map(_rhythm, all_mains(run)[:1])), None)
    return Progress(None, seconds, RHYTHM) if seconds else None


def _spaced(counts: list[StepCount]) -> list[StepCount]:
    """Output is timed when it is read, so counts that are close together would give the reader's pace."""
    kept = counts[:1]
    for count in counts:
        if min(count.time - kept[-1].time, counts[-1].time - count.time) >= thresholds.STEP_SPACING_SECONDS:
            kept.append(count)
    return [*kept, counts[-1]]


def typical_seconds(counts: list[StepCount], source: str) -> float:
    """The median step's, so that pauses do not count."""
    counts = _spaced(counts) if source == OUTPUT else counts
    gaps = sorted(
        ((new.time - old.time) / (new.steps - old.steps), new.steps - old.steps)
        for old, new in zip(counts, counts[1:])
    )
    left = sum(steps for _, steps in gaps) / 2
    return next(seconds for seconds, steps in gaps if (left := left - steps) <= 0)


def _rising(
    node: NodeModel, source: str, counts: list[StepCount], key: int | None = None
) -> StepSeries | None:
    kept: list[StepCount] = []
    for count in counts:
        if not kept or (count.time > kept[-1].time and count.steps > kept[-1].steps):
            kept.append(count)
    return StepSeries(node, source, kept, key) if len(kept) >= thresholds.STEP_MOVES else None


def _counters_in(node: NodeModel) -> dict[int, int]:
    """How often each moved."""
    moves = {key: row.moves or 0 for key, row in node.last_sample.rows(Steps).items()}
    return {key: count for key, count in moves.items() if count >= thresholds.STEP_MOVES}


def _from_output(node: NodeModel) -> StepSeries | None:
    moves = _counters_in(node)
    key = max(moves, key=moves.__getitem__)
    rows = (sample.row(Steps, key) for sample in node.samples)
    return _rising(
        node, OUTPUT, [StepCount(it.at_ms / 1000, it.done) for it in rows if it.at_ms and it.done], key
    )


def _from_marks(node: NodeModel) -> StepSeries | None:
    marks = [
        (mark.time, found[1]) for mark in read_marks(node.recording) if (found := _STEP_MARK.match(mark.text))
    ]
    if len(marks) < thresholds.STEP_MOVES:
        return None
    counts, last = [StepCount(marks[0][0], 1)], marks[0][1]
    for time, number in marks[1:]:
        if not number and time - counts[-1].time < 1 / thresholds.MARKS_PER_SECOND:
            return None
        counts.append(
            StepCount(time, counts[-1].steps + (max(1, int(number) - int(last)) if number and last else 1))
        )
        last = number
    return _rising(node, MARKS, counts)


def _from_collectives(main: Main) -> StepSeries | None:
    """A step is taken to be one call of the rarest site in the loop."""
    by_site: dict[CallSite, list[StepCount]] = defaultdict(list)
    for state in main.node.recording.collectives.outline():
        if (rank := state.ranks.get(main.process.id)) and rank.calls:
            for site, count in rank.counts.items():
                by_site[site].append(StepCount(rank.calls[-1].time, count))
    found = list(filter(None, (_rising(main.node, COLLECTIVES, counts) for counts in by_site.values())))
    longest = max((it.end - it.start for it in found), default=0)
    found = [it for it in found if it.end - it.start >= thresholds.STEP_SPAN_SHARE * longest]
    least = max((it.counts[-1].steps for it in found), default=0) / thresholds.STEP_CALLS_RATIO
    return min(
        (it for it in found if it.counts[-1].steps >= least), key=lambda it: it.counts[-1].steps, default=None
    )


def _rhythm(main: Main) -> float | None:
    """From the turns of its loop in the last minute. Steps that are quicker than sampling show no rhythm."""
    samples = [it for it in main.node.recording.stacks.samples() if main.owns(it.thread) and it.stack]
    inside = samples
    for depth in itertools.count(1):
        functions = Counter(it.stack[-depth].function for it in inside if len(it.stack) >= depth)
        if not functions or max(functions.values()) < thresholds.RHYTHM_LOOP_SHARE * len(samples):
            break
        [(function, _)] = functions.most_common(1)
        inside = [it for it in inside if len(it.stack) >= depth and it.stack[-depth].function == function]
        lines = [(it.time, it.stack[-depth].line or 0) for it in inside]
        turns = [time for (_, old), (time, new) in zip(lines, lines[1:]) if new < old]
        if thresholds.RHYTHM_TURNS < len(turns) <= len(lines) / thresholds.RHYTHM_SAMPLES:
            gaps = [new - old for old, new in zip(turns, turns[1:])]
            mean = statistics.fmean(gaps)
            return mean if statistics.stdev(gaps) <= thresholds.RHYTHM_SPREAD * mean else None
    return None
