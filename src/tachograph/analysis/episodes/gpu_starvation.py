"""A GPU sitting idle while the job was on it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import dropwhile, groupby

from tachograph.analysis import thresholds
from tachograph.analysis.conditions import PERCENT
from tachograph.analysis.episodes import Recurring, shares
from tachograph.analysis.episodes.cpu_throttling import cpu_throttling
from tachograph.analysis.episodes.input_wait import data_share
from tachograph.analysis.episodes.shares import Reading, Stretch
from tachograph.analysis.node import NodeModel
from tachograph.analysis.run import RunModel
from tachograph.analysis.summary import reader
from tachograph.analysis.summary.intervals import WINDOW_MS, Interval


@dataclass(frozen=True)
class Instead:
    """What the job did while its GPUs were idle."""

    was_throttled: bool
    disk_wait_share: float
    cores_used: float
    data_share: float  # of its main threads' time

    @property
    def was_work(self) -> bool:
        return (
            self.was_throttled
            or self.disk_wait_share >= thresholds.GPU_STARVED_DISK_SHARE
            or self.cores_used >= thresholds.GPU_STARVED_CORES
            or self.data_share >= thresholds.INPUT_BOUND_SHARE
        )


@dataclass(frozen=True)
class GpuStarvation(Recurring):
    """Time after the first kernel in which even the busiest GPU was mostly idle, and the job was not."""

    gpu: int  # the key of the busiest, in all such episodes
    utilization: float  # its mean, in percent
    gpu_count: int  # of those that the job used
    instead: Instead  # in the longest


def gpu_starvation(node: NodeModel, run: RunModel) -> GpuStarvation | None:
    idle_share = 1 - thresholds.GPU_STARVED_PERCENT / PERCENT
    found = [
        stretch
        for stretch in shares.episodes_with_share(_readings(node), idle_share, 0)
        if stretch.known_seconds >= thresholds.GPU_STARVED_SECONDS and _instead(node, run, stretch).was_work
    ]
    if not found:
        return None
    means = _mean_utilizations(reading.interval for stretch in found for reading in stretch)
    busiest = max(means, key=means.__getitem__)
    return GpuStarvation(
        *shares.extent(it.episode for it in found),
        busiest,
        PERCENT * means[busiest],
        len(means),
        _instead(node, run, shares.longest(found)),
    )


def _readings(node: NodeModel) -> Iterator[Reading]:
    """The idle time of the GPU that was busiest in each half minute. In one sample, GPUs may take turns."""
    # Before its first kernel a job is loading, and a stall is a finding of its own.
    working = dropwhile(lambda it: not any(gpu.busy_ms for gpu in it.gpus.values()), reader.intervals(node))
    stalled = {
        it.end_ms
        for span in reader.spans_of(reader.intervals(node), "idle")
        if span.seconds >= thresholds.STALL_SECONDS
        for it in reader.overlapping(node, *span)
    }
    for _, group in groupby(working, lambda it: it.start_ms // WINDOW_MS):
        window = [it for it in group if it.end_ms not in stalled]
        if means := _mean_utilizations(window):
            busiest = max(means, key=means.__getitem__)
            for interval in window:
                if gpu := interval.gpus.get(busiest):
                    yield Reading(interval, gpu.measured_ms - gpu.busy_ms, gpu.measured_ms)


def _mean_utilizations(found: Iterable[Interval]) -> dict[int, float]:
    """By GPU, as a share of the time."""
    busy: dict[int, int] = defaultdict(int)
    measured: dict[int, int] = defaultdict(int)
    for interval in found:
        for key, gpu in interval.gpus.items():
            busy[key] += gpu.busy_ms
            measured[key] += gpu.measured_ms
    return {key: busy[key] / time for key, time in measured.items() if time}


def _instead(node: NodeModel, run: RunModel, stretch: Stretch) -> Instead:
    own, throttling = stretch.episode, cpu_throttling(node)
    throttled_seconds = sum(
        max(0, min(own.end, it.end) - max(own.start, it.start))
        for it in (throttling.episodes if throttling else ())
    )
    return Instead(
        throttled_seconds >= thresholds.GPU_STARVED_THROTTLED_SHARE * own.seconds,
        stretch.total("storage_ms") / stretch.total("watched_ms"),
        stretch.total("cpu_ms") / stretch.total("duration_ms"),
        data_share(run, node, own.start, own.end),
    )
