"""What each rank did over time, and the rate of the job's steps."""

from __future__ import annotations

from dataclasses import dataclass

from tachograph.analysis.run import RunModel
from tachograph.analysis.time.mains import Main, TimeSlice, mains_by_node, time_slices
from tachograph.analysis.time.phases import PHASES, Phase, shares_by_phase
from tachograph.analysis.time.steps import step_series
from tachograph.record.run import Recording

_MAX_LANES = 32
_PIXELS_PER_SLICE, _PIXELS_PER_RATE = 4, 8
_MIN_SLICE_SECONDS = 1  # in which a thread is sampled about ten times


@dataclass(frozen=True)
class Lane:
    """One main thread. Each list has an entry for each slice of time."""

    label: str
    node: str  # a `Node.id`
    starts: list[float]
    ends: list[float]
    percents: dict[Phase, list[int]]


@dataclass(frozen=True)
class StepRate:
    """Steps a second, between moves of the job's counter."""

    source: str
    times: list[float]
    values: list[float]


@dataclass(frozen=True)
class Lanes:
    """Of a large run, it has the ranks that waited least, since the others wait for those."""

    lanes: list[Lane]
    left_out: int
    steps: StepRate | None
    is_running: bool


def lanes(recordings: list[Recording], start: float | None, end: float | None, pixels: int) -> Lanes:
    if not recordings:
        return Lanes([], 0, None, True)
    run = RunModel(recordings)
    start, end = start or 0, run.duration if end is None else end
    count = max(1, round(min(pixels / _PIXELS_PER_SLICE, (end - start) / _MIN_SLICE_SECONDS)))
    everyone = [main for mains in mains_by_node(run).values() for main in mains]
    chosen = _least_waiting(run, start, end) if len(everyone) > _MAX_LANES else everyone
    slices = {
        node: time_slices(node, own, max(0, start - run.offset(node)), end - run.offset(node), count)
        for node in run.nodes
        if (own := [it for it in chosen if it.node is node])
    }
    found = [_lane(run, it, slices[it.node]) for it in sorted(chosen, key=lambda it: it.rank or 0)]
    rate = _step_rate(run, start, end, (end - start) * _PIXELS_PER_RATE / max(1, pixels))
    is_running = any(node.is_running for node in run.nodes)
    return Lanes([it for it in found if it.starts], len(everyone) - len(chosen), rate, is_running)


def _least_waiting(run: RunModel, start: float, end: float) -> list[Main]:
    waited = {
        main: shares["peers"] + shares["gpu"]
        for node, mains in mains_by_node(run).items()
        for whole in time_slices(node, mains, max(0, start - run.offset(node)), end - run.offset(node))
        for main, seconds in whole.seconds.items()
        for shares in [shares_by_phase(main, seconds)]
    }
    return sorted(waited, key=waited.__getitem__)[:_MAX_LANES]


def _lane(run: RunModel, main: Main, slices: list[TimeSlice]) -> Lane:
    own, offset = [it for it in slices if main in it.seconds], run.offset(main.node)
    shares = [shares_by_phase(main, it.seconds[main]) for it in own]
    return Lane(
        main.process.label if main.rank is None else f"Rank {main.rank}",
        main.node.recording.folder.name,
        [round(it.start + offset, 3) for it in own],
        [round(it.end + offset, 3) for it in own],
        {phase: [round(100 * it[phase]) for it in shares] for phase in PHASES},
    )


def _step_rate(run: RunModel, start: float, end: float, spacing: float) -> StepRate | None:
    series = step_series(run)
    if series is None:
        return None
    offset, (last, *rest) = run.offset(series.node), series.counts
    times, values = [], []
    for count in rest:
        if count.time - last.time >= spacing or count is rest[-1]:
            if count.time + offset >= start and last.time + offset <= end:
                times += [round(last.time + offset, 3), round(count.time + offset, 3)]
                values += 2 * [round((count.steps - last.steps) / (count.time - last.time), 4)]
            last = count
    return StepRate(series.source, times, values)
