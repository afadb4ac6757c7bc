"""A training loop that waits for its data."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass

from tachograph.analysis import thresholds
from tachograph.analysis.conditions import PERCENT
from tachograph.analysis.episodes import Recurring, shares
from tachograph.analysis.node import NodeModel, cached
from tachograph.analysis.output.recovery import is_a_loader
from tachograph.analysis.run import RunModel
from tachograph.analysis.summary import reader
from tachograph.analysis.time.activity import Activity
from tachograph.analysis.time.lines import LineTime, Time, by_line, times_of, times_of_main
from tachograph.analysis.time.mains import Main, ancestors, loop_seconds, seconds_in, timelines
from tachograph.analysis.time.steps import step_series
from tachograph.record.frames import Frame, Stack
from tachograph.record.stacks import SLEPT

_QUEUE_FRAMES = 6  # from a queue's `get` down to its sleep


@dataclass(frozen=True)
class Workers:
    """The processes that load one rank's data."""

    count: int  # at a time
    busy_share: float
    line: LineTime  # where most of their work was
    line_share: float  # of that work
    was_asleep: bool  # there, as in a read from storage
    was_starting: bool  # there, and had not yet been asked for a batch


@dataclass(frozen=True)
class InputWait(Recurring):
    """Its details are those of the main thread that waited most, in the longest episode."""

    main: Main
    share: float
    waited_seconds: float
    loop_line: Frame  # that asks for the batch
    inside: LineTime  # where the main thread itself spent that time
    has_loader: bool  # PyTorch's
    workers: Workers | None
    idle_cores: float | None

    @property
    def has_busy_workers(self) -> bool:
        return self.workers is not None and self.workers.busy_share >= thresholds.WORKERS_BUSY_SHARE

    @property
    def slow_line(self) -> LineTime:
        return self.workers.line if self.workers and self.has_busy_workers else self.inside


@cached
def input_wait(run: RunModel) -> InputWait | None:
    found = {node: stretches for node in timelines(run) if (stretches := _stretches(run, node))}
    if not found:
        return None
    node = max(found, key=lambda it: sum(stretch.bad_seconds for stretch in found[it]))
    stretches = [it for it in found[node] if not _gpu_was_kept_busy(node, it)]
    return _describe(run, node, stretches) if stretches else None


def data_share(run: RunModel, node: NodeModel, start: float, end: float) -> float:
    """Of its main threads' time in a stretch."""
    slices = [it for it in timelines(run).get(node, ()) if start <= (it.start + it.end) / 2 <= end]
    each = [seconds for it in slices for seconds in it.seconds.values()]
    return sum(seconds_in(it, Activity.DATA) for it in each) / (sum(sum(it.values()) for it in each) or 1)


def _stretches(run: RunModel, node: NodeModel) -> list[shares.Stretch]:
    # The first batch is slow to come, as workers start.
    series = step_series(run)
    first_step = run.time_on(node, run.common_time(series.node, series.start)) if series else 0
    readings = [
        shares.reading(
            it.start,
            it.end,
            sum(seconds_in(seconds, Activity.DATA) for seconds in it.seconds.values()) / len(it.seconds),
            sum(map(loop_seconds, it.seconds.values())) / len(it.seconds),
        )
        for it in timelines(run)[node]
        if it.seconds and it.end > first_step
    ]
    return shares.episodes_with_share(readings, thresholds.INPUT_BOUND_SHARE, thresholds.LOST_SECONDS)


def _gpu_was_kept_busy(node: NodeModel, stretch: shares.Stretch) -> bool:
    if not node.peaks.gpu_memory:
        return False
    gpus = [
        gpu
        for it in reader.overlapping(node, stretch.episode.start, stretch.episode.end)
        for gpu in it.gpus.values()
    ]
    measured = sum(gpu.measured_ms for gpu in gpus)
    return PERCENT * sum(gpu.busy_ms for gpu in gpus) > thresholds.GPU_KEPT_BUSY_PERCENT * measured


def _describe(run: RunModel, node: NodeModel, stretches: list[shares.Stretch]) -> InputWait | None:
    start, end, episodes = shares.extent(it.episode for it in stretches)
    slices = [it for it in timelines(run)[node] if start < it.end <= end + thresholds.RESOLUTION_SECONDS]
    mains = {main for it in slices for main in it.seconds}
    main = max(
        mains, key=lambda main: sum(seconds_in(it.seconds.get(main, {}), Activity.DATA) for it in slices)
    )
    lines = by_line(times_of_main(main, start, end), lambda it: it.activity is Activity.DATA)
    if not lines:
        return None
    stack = lines[0].largest.stack
    return InputWait(
        start,
        end,
        episodes,
        main,
        shares.share_of(stretches),
        sum(it.bad_seconds for it in stretches),
        _asking_line(stack) or lines[0].line,
        lines[0],
        any("/torch/utils/data/" in frame.file for frame in stack),
        _workers(main, start, end),
        _idle_cores(node, start, end),
    )


def _idle_cores(node: NodeModel, start: float, end: float) -> float | None:
    """Those that the job could have used too."""
    jobs = [it.job for it in reader.overlapping(node, start, end) if it.job.host_total_ms]
    if not jobs:
        return None
    ms = sum(it.duration_ms for it in jobs)
    quota = jobs[-1].quota_millicores
    allowed = min(node.metadata["cpus_available"] or math.inf, quota / 1000 if quota else math.inf)
    on_host = sum(it.host_total_ms - it.host_busy_ms for it in jobs) / ms
    return max(0, min(on_host, allowed - sum(it.cpu_ms for it in jobs) / ms))


def _asking_line(stack: Stack) -> Frame | None:
    """The user's line that called the loader, and not the dataset's, which the loader calls."""
    outermost = max((at for at, frame in enumerate(stack) if "/utils/data/" in frame.file), default=None)
    return None if outermost is None else next((frame for frame in stack[outermost:] if frame.own), None)


def _workers(main: Main, start: float, end: float) -> Workers | None:
    node = main.node
    children = [
        it
        for it in node.processes.values()
        if it.started < end and (it.ended or end) > start and main.process.id in ancestors(node, it.id)
    ]
    times = _of_the_busier(times_of(node, list(filter(is_a_loader, children)) or children, start, end))
    lines = by_line(times, _is_work)
    if not lines or not lines[0].seconds:
        return None
    total, work = sum(it.seconds for it in times), sum(it.seconds for it in lines)
    latest = max(it.process.started for it in times)
    count = len({it.process.id for it in times if (it.process.last_seen or math.inf) >= latest})
    top = lines[0]
    functions = {frame.function for frame in top.largest.stack if not frame.own}
    was_starting = "_worker_loop" in functions and not functions & {"fetch", "put"}
    was_asleep = top.seconds_if(SLEPT) > top.seconds / 2
    return Workers(count, work / total, top, top.seconds / work, was_asleep, was_starting)


def _of_the_busier(times: list[Time]) -> list[Time]:
    """Without the workers of other loaders, such as a validation's, which stand by."""
    alive: dict[int, float] = defaultdict(float)
    worked: dict[int, float] = defaultdict(float)
    for it in times:
        alive[it.process.id] += it.seconds
        worked[it.process.id] += it.seconds if _is_work(it) else 0
    # Weighted by their work, so that one which only started and ended sets no standard.
    usual = sum(worked[key] ** 2 / alive[key] for key in alive if alive[key]) / (sum(worked.values()) or 1)
    return [it for it in times if worked[it.process.id] >= usual / 2 * alive[it.process.id]]


def _is_work(time: Time) -> bool:
    """A worker with nothing to do sleeps in its queue."""
    in_a_queue = any(frame.file.endswith(("/queues.py", "/queue.py")) for frame in time.stack[:_QUEUE_FRAMES])
    return not (time.state == SLEPT and in_a_queue)
