"""Flame graphs of one node's record. Times are those of the timeline."""

from __future__ import annotations

import math
from typing import Literal

from tachograph.analysis.kills import fatal_kill
from tachograph.analysis.node import NodeModel
from tachograph.common.errors import TachoError
from tachograph.dashboard.nodes import find_node
from tachograph.profiling.flame_graph import FlameGraph, flame_graph
from tachograph.profiling.recorded import Moment, recorded_profile, require_heap
from tachograph.profiling.selection import ProcessGroup, Selection
from tachograph.record.run import Recording, StoredRun

HeldAt = Literal["peak", "end"]


def held(run: StoredRun, recordings: list[Recording], node: str | None, at: HeldAt) -> FlameGraph:
    return flame_graph(recorded_profile(_whole_job(run, find_node(recordings, node)[0]), at))


def growth(
    run: StoredRun, recordings: list[Recording], node: str | None, start: float | None, end: float | None
) -> FlameGraph:
    """By default, from the middle of the job's time on the node to its end."""
    recording, offset = find_node(recordings, node)
    selection = _whole_job(run, recording)
    model, heap = selection.groups[0].node, recording.heap
    since = (model.seconds_queued + model.end) / 2 if start is None else max(0, start - offset)
    until = math.inf if end is None else end - offset
    # A hand overshoots, and past the job's end all that grew has been freed.
    kill = fatal_kill(model)
    last = kill.time if kill else heap.last().time
    at: Moment = "end" if until >= last else until
    if since >= last or heap.at(since).time >= (last if until >= last else heap.at(until).time):
        raise TachoError("no snapshot of the heap was taken in this stretch: select a longer one")
    return flame_graph(recorded_profile(selection, at, since))


def _whole_job(run: StoredRun, recording: Recording) -> Selection:
    model = NodeModel(recording)
    selection = Selection(run, [ProcessGroup(model, list(model.processes.values()))], is_whole_job=True)
    require_heap(selection)
    return selection
