"""Flame graphs of one node's record. Times are those of the timeline."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Literal

from tachograph.analysis.kills import fatal_kill, job_kills
from tachograph.analysis.node import NodeModel
from tachograph.analysis.profile import gpu
from tachograph.common.errors import TachoError
from tachograph.common.units import format_duration
from tachograph.dashboard.nodes import find_node
from tachograph.profiling.flame_graph import FlameGraph, flame_graph
from tachograph.profiling.gpu_profile import gpu_profile
from tachograph.profiling.recorded import Moment, recorded_profile, require_heap
from tachograph.profiling.selection import ProcessGroup, Selection
from tachograph.profiling.time_profile import time_profile
from tachograph.record.heap import HeapHistory
from tachograph.record.run import Recording, StoredRun

HeldAt = Literal["peak", "end"]

_OTHER_LENGTH_SHARE = 1 / 5  # of a stretch; a larger difference is told


def held(run: StoredRun, recordings: list[Recording], node: str | None, at: HeldAt) -> FlameGraph:
    return flame_graph(recorded_profile(_whole_job(run, find_node(recordings, node)[0]), at))


def growth(
    run: StoredRun, recordings: list[Recording], node: str | None, start: float | None, end: float | None
) -> FlameGraph:
    """By default, from the middle of the job's time on the node to its end."""
    recording, offset = find_node(recordings, node)
    selection = _whole_job(run, recording)
    require_heap(selection)
    model, heap = selection.groups[0].node, recording.heap
    since = (model.seconds_queued + model.end) / 2 if start is None else max(0, start - offset)
    until = math.inf if end is None else end - offset
    # A hand overshoots, and past the job's end all that grew has been freed.
    kill = fatal_kill(model)
    last = kill.time if kill else heap.last().time
    first, second = _nearest_snapshot(heap, since), last if until >= last else _nearest_snapshot(heap, until)
    kills = [it.time for it in job_kills(model) if since < it.time <= until]
    if kills:
        first, second = heap.at(since).time if first >= kills[0] else first, max(second, kills[-1])
    if first >= min(second, last) and not kills:
        raise TachoError("no snapshot of the heap was taken in this stretch: select a longer one")
    report = recorded_profile(selection, "end" if second >= last else second, first)
    chosen, measured = min(until, max(last, second)) - since, second - first
    if start is not None and abs(measured - chosen) > _OTHER_LENGTH_SHARE * chosen:
        lengths = f"cover {format_duration(measured)}, where {format_duration(chosen)} was selected"
        report = replace(report, notes=[f"The nearest snapshots of the heap {lengths}.", *report.notes])
    return flame_graph(report)


def _nearest_snapshot(heap: HeapHistory, time: float) -> float:
    before = heap.at(time).time
    times = (state.time for state in heap.between(time, 2 * time - before))
    return min([before, *times], key=lambda it: abs(it - time))


def gpu_held(run: StoredRun, recordings: list[Recording], node: str | None) -> FlameGraph:
    return flame_graph(gpu_profile(_whole_job(run, find_node(recordings, node)[0]), None))


def gpu_growth(
    run: StoredRun, recordings: list[Recording], node: str | None, start: float | None, end: float | None
) -> FlameGraph:
    recording, offset = find_node(recordings, node)
    selection = _whole_job(run, recording)
    model = selection.groups[0].node
    last = max((profile.time for profile in gpu.at_end(model)), default=0)
    since = (model.seconds_queued + last) / 2 if start is None else max(0, start - offset)
    at: Moment = "end" if end is None or end - offset >= last else end - offset
    return flame_graph(gpu_profile(selection, at, min(since, model.end)))


def time(
    run: StoredRun, recordings: list[Recording], node: str | None, start: float | None, end: float | None
) -> FlameGraph:
    selection = _whole_job(run, find_node(recordings, node)[0], recordings[0].started_at)
    return flame_graph(time_profile(selection, start or 0, math.inf if end is None else end))


def _whole_job(run: StoredRun, recording: Recording, started_at: float = 0) -> Selection:
    model = NodeModel(recording)
    groups = [ProcessGroup(model, list(model.processes.values()))]
    return Selection(run, groups, is_whole_job=True, started_at=started_at)
