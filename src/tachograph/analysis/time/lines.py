"""Time by line."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from tachograph.analysis import thresholds
from tachograph.analysis.episodes import Episode
from tachograph.analysis.node import NodeModel, cached
from tachograph.analysis.run import RunModel
from tachograph.analysis.time.activity import Activity, activity_of
from tachograph.analysis.time.mains import Main, all_mains, mains_by_node
from tachograph.record.frames import Frame, Stack, frame_to_name
from tachograph.record.run import ProcessInfo
from tachograph.record.stacks import Thread


class Time(NamedTuple):
    """What one process's main thread spent at one stack, in one state."""

    node: NodeModel
    process: ProcessInfo
    stack: Stack
    line: Frame
    activity: Activity
    state: str
    seconds: float


@dataclass
class LineTime:
    """The time under one line, which is the innermost in the user's own code where there is one."""

    line: Frame
    parts: list[Time] = field(default_factory=list)
    seconds: float = 0

    @property
    def largest(self) -> Time:
        return max(self.parts, key=lambda part: part.seconds)

    def seconds_if(self, state: str) -> float:
        return sum(part.seconds for part in self.parts if part.state == state)


class Hotspot(NamedTuple):
    """A line, and the mean time that a main thread spent under it."""

    time: LineTime
    seconds: float
    share: float
    waits_for_gpu: bool


def times_of(
    node: NodeModel, processes: Iterable[ProcessInfo], start: float = 0, end: float = math.inf
) -> list[Time]:
    """Of those processes' main threads, while they ran Python."""
    by_id = {process.id: process for process in processes}
    known: dict[int, tuple[Stack, Frame | None, Activity]] = {}

    def label(thread: Thread, stack: Stack, state: str) -> tuple[int, int, str]:
        if id(stack) not in known:
            known[id(stack)] = stack, frame_to_name(stack), activity_of(stack)
        return thread.process, id(stack), state

    tallies = node.recording.stacks.tallies(lambda it: it.is_main and it.process in by_id, label, start, end)
    return [
        Time(node, by_id[process], stack, line, activity, state, seconds)
        for tally in tallies
        for (process, key, state), seconds in tally.seconds.items()
        for stack, line, activity in [known[key]]
        if line
    ]


def times_of_main(main: Main, start: float = 0, end: float = math.inf) -> list[Time]:
    return times_of(main.node, [main.process], start, end)


def by_line(times: Iterable[Time], is_counted: Callable[[Time], bool] = lambda time: True) -> list[LineTime]:
    """The largest first."""
    lines: dict[Frame, LineTime] = {}
    for time in filter(is_counted, times):
        total = lines.get(time.line) or lines.setdefault(time.line, LineTime(time.line))
        total.parts.append(time)
        total.seconds += time.seconds
    return sorted(lines.values(), key=lambda it: it.seconds, reverse=True)


def busiest_host_line(run: RunModel, node: NodeModel, episode: Episode) -> LineTime | None:
    """Where main threads spent a good part of a stretch, other than waiting for their GPUs or their peers."""
    mains = {main.process.id: main for main in mains_by_node(run).get(node, ())}
    times = times_of(node, (main.process for main in mains.values()), episode.start, episode.end)
    lines = by_line(times, lambda it: not mains[it.process.id].is_waiting(it.activity, it.state))
    least = thresholds.LINE_SHARE * sum(it.seconds for it in times)
    return lines[0] if lines and lines[0].seconds >= least else None


@cached
def hotspots(run: RunModel) -> list[Hotspot]:
    times = [
        time
        for node, mains in mains_by_node(run).items()
        for time in times_of(node, (main.process for main in mains))
    ]
    total, mains = sum(time.seconds for time in times), all_mains(run)
    # A rank that was restarted is one rank.
    count = len({main if main.rank is None else main.rank for main in mains})
    by_process = {(main.node, main.process.id): main for main in mains}
    return [
        Hotspot(
            it,
            it.seconds / count,
            it.seconds / total,
            by_process[it.largest.node, it.largest.process.id].waits_for_gpu(it.largest.activity),
        )
        for it in by_line(times)
        if it.seconds >= thresholds.HOTSPOT_SHARE * total > 0
    ]
