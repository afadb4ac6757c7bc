"""Where the time of a stretch went, from the recorded stacks."""

from __future__ import annotations

import math
from collections import Counter

from tachograph.analysis.node import NodeModel
from tachograph.analysis.profile.model import Profile, ProfileKind, largest_first
from tachograph.analysis.time.mains import Main, mains_of, time_slices
from tachograph.analysis.time.phases import shares_by_phase
from tachograph.common.errors import TachoError
from tachograph.common.units import counted, format_duration
from tachograph.profiling.report import PhaseShares, ProfileReport, ReportPart
from tachograph.profiling.selection import ProcessGroup, Selection
from tachograph.record import stacks
from tachograph.record.events import STACKS_SUBJECT, Unobserved
from tachograph.record.frames import Stack
from tachograph.record.heap import StackTotal

ASLEEP, QUEUED = "asleep", "waiting for a core"

_ASLEEP_ON = {
    stacks.LOCK: "a lock",
    stacks.GIL: "the GIL",
    stacks.PIPE_READ: "a pipe",
    stacks.PIPE_WRITE: "a full pipe",
    stacks.SOCKET: "a socket",
    stacks.POLL: "input",
    stacks.CHILD: "a child",
    stacks.DISK: "the disk",
    stacks.FILE_LOCK: "a file lock",
    stacks.TIMER: "a timer",
}


def time_profile(
    selection: Selection, start: float = 0, end: float = math.inf, all_threads: bool = False
) -> ProfileReport:
    """Of the ranks' main threads, or of the chosen processes'. Times are seconds into the run."""
    groups = with_stacks(selection)
    length = max(selection.offset(it.node) + (it.node.recording.stacks.end or 0) for it in groups)
    if start >= min(end, length):
        raise TachoError(
            f"that leaves no time to show: the stacks of {selection.name} cover {format_duration(length)}, "
            "and --since must be before both that and --at"
        )
    parts, phases, left_out = [], [], 0
    for group in groups:
        node, offset = group.node, selection.offset(group.node)
        chosen = {it.id for it in group.processes}
        mains = [it for it in mains_of(node) if it.process.id in chosen]
        shown = {it.process.id for it in mains} if selection.is_whole_job and not all_threads else chosen
        spent = [
            it for it in node.recording.stacks.total(max(0, start - offset), end - offset).spent if it.stack
        ]
        left_out += len({it.thread.process for it in spent} & (chosen - shown))
        wanted = [it for it in spent if it.thread.process in shown and (all_threads or it.thread.is_main)]
        profile = Profile(node.name, _entries(node, wanted), min(end, length), start, ProfileKind.TIME)
        parts.append(ReportPart(profile, {it.pid: it.label for it in group.processes if it.id in shown}))
        phases += _phases(node, mains, max(0, start - offset), end - offset)
    notes = []
    if left_out:
        others = counted(left_out, "other Python process")
        notes.append(f"Not shown: {others}. `tacho profile --time --all-threads` has launchers and workers.")
    return ProfileReport(
        selection.name, "all_threads" if all_threads else "time", parts, notes=notes, phases=phases
    )


def with_stacks(selection: Selection) -> list[ProcessGroup]:
    """The recorders that have any. If none has, the error says why."""
    if selection.unrecorded:
        raise TachoError(
            f"process {selection.unrecorded.pid} is not part of a live run: give the RUN that had it"
        )
    if found := [it for it in selection.groups if it.node.recording.stacks.end]:
        return found
    gaps = [
        it
        for group in selection.groups
        for it in group.node.events(Unobserved)
        if it.subject == STACKS_SUBJECT
    ]
    raise TachoError(
        f"{selection.name} recorded no stacks: "
        + (gaps[0].reason if gaps else "they need a Python job, run without --no-stacks or --no-record")
    )


def _entries(node: NodeModel, spent: list[stacks.Spent]) -> list[StackTotal]:
    """A profile's `library` is its native leaf, which for time is the state of a thread that did not run."""
    amounts: Counter[tuple[int, Stack, str | None]] = Counter()
    for it in spent:
        amounts[node.processes[it.thread.process].pid, it.stack, _state(it)] += round(it.seconds * 1e9)
    return largest_first(StackTotal(*key, False, amount, amount) for key, amount in amounts.items())


def _state(spent: stacks.Spent) -> str | None:
    if spent.state != stacks.SLEPT:
        return None if spent.state == stacks.RAN else QUEUED
    what = _ASLEEP_ON.get(spent.wait.kind) if spent.wait else None
    return f"{ASLEEP} on {what}" if what else ASLEEP


def _phases(node: NodeModel, mains: list[Main], start: float, end: float) -> list[PhaseShares]:
    return [
        PhaseShares(node.name, main.process.pid, main.rank, shares_by_phase(main, whole.seconds[main]))
        for whole in time_slices(node, mains, start, end)
        for main in mains
        if main in whole.seconds
    ]
