"""Where each process is in its Python code: now, or at a past moment."""

from __future__ import annotations

import math
import os
import time
from dataclasses import dataclass, field, replace
from typing import Any

from tachograph.analysis import thresholds
from tachograph.analysis.node import NodeModel
from tachograph.analysis.output.first_error import first_error
from tachograph.analysis.time.mains import mains_of
from tachograph.common.errors import TachoError
from tachograph.common.units import format_duration
from tachograph.diagnosis.places import waiting
from tachograph.profiling import tracing
from tachograph.profiling.frames import LiveFrames
from tachograph.profiling.selection import ProcessGroup, Selection, listing, running_python
from tachograph.profiling.time_profile import with_stacks
from tachograph.record import machine
from tachograph.record.events import SignalReceived, StacksCaptured
from tachograph.record.frames import Frame, ThreadStack, threads_of
from tachograph.record.run import ProcessInfo
from tachograph.record.stack_history import StackHistory
from tachograph.record.stacks import Position
from tachograph.system import py_spy

_DUMP_SECONDS = 10
_ATTEMPTS = 3  # a process that is not paused can change under the reader
_INSTALL = "`pip install py-spy`"
_BATCHES_SECONDS, _POLL_SECONDS = 5, 0.1


@dataclass(frozen=True)
class Dump:
    """The stacks of one process, or why they could not be read."""

    node: str
    pid: int
    label: str
    time: float | None  # seconds into the run; None for now
    threads: list[ThreadStack] = field(default_factory=list)
    error: str | None = None

    def as_answer(self) -> dict[str, Any]:
        """As a target sends it. A container may answer with an earlier release's code."""
        return vars(self) | {"threads": [thread._asdict() for thread in self.threads]}

    @classmethod
    def from_answer(cls, fields: dict[str, Any]) -> Dump:
        threads = [
            ThreadStack(it["name"], tuple(Frame(*at) for at in it["stack"]), it.get("state"), it.get("waits"))
            for it in fields["threads"]
        ]
        return replace(cls(**fields), threads=threads)


def stacks_of(selection: Selection) -> list[Dump]:
    """The stacks of the chosen processes now, or else when the job's trouble showed, or at its end."""
    if selection.live:
        return _current(selection)
    if dumps := _captured(selection):
        return dumps
    if selection.elsewhere:
        offsets = ((it, selection.offset(it.node)) for it in selection.groups)
        dumps = [
            dump
            for it, offset in offsets
            for dump in _recorded(it, it.node.recording.stacks, math.inf, offset)
        ]
        if dumps:
            return dumps
        selection.require_live("py-spy")
    return stacks_at(selection, _last_moment(selection))


def stacks_at(selection: Selection, moment: float) -> list[Dump]:
    """From the record. `moment` is seconds into the run."""
    groups = with_stacks(selection)
    if moment > (length := max(selection.offset(it.node) + it.node.end for it in groups)):
        raise TachoError(
            f"the record of {selection.name} covers only {format_duration(length)}: give an earlier time"
        )
    dumps = [
        dump
        for it in groups
        for dump in _recorded(it, it.node.recording.stacks, moment, selection.offset(it.node))
    ]
    if not dumps:
        when = format_duration(moment)
        raise TachoError(f"no Python code was seen in those processes {when} in: give another time with --at")
    return dumps


def _last_moment(selection: Selection) -> float:
    """Just before the first error or signal, since after it processes are only leaving."""
    groups, moments = with_stacks(selection), []
    for group in groups:
        node = group.node
        error = first_error(node) if node.status else None
        signals = node.events(SignalReceived)[-1:] if node.status else []
        last = max((it.last_seen or it.ended or node.end) for it in group.processes)
        if selection.is_whole_job:
            last = min([it.process.ended or last for it in mains_of(node)[-1:]] or [last])
        seen = min(last, node.recording.stacks.end or last, *(it.time for it in (error, *signals) if it))
        moments.append(selection.offset(node) + max(seen - thresholds.BEFORE_ERROR_SECONDS, seen / 2))
    return min(moments)


def _recorded(group: ProcessGroup, history: StackHistory, moment: float, offset: float) -> list[Dump]:
    node = group.node
    by_process: dict[int, list[Position]] = {}
    for it in sorted(history.at(moment - offset), key=lambda it: (not it.thread.is_main, it.thread.tid)):
        if it.stack:
            by_process.setdefault(it.thread.process, []).append(it)
    return [
        Dump(
            node.name,
            it.pid,
            it.label,
            round(found[0].time + offset, 3),
            [_thread(node, each) for each in found],
        )
        for it in group.processes
        if (found := by_process.get(it.id)) and (it.ended is None or moment - offset <= it.ended)
    ]


def _thread(node: NodeModel, position: Position) -> ThreadStack:
    thread = position.thread
    name = "MainThread" if thread.is_main else " ".join(filter(None, (f"Thread {thread.tid}", thread.name)))
    return ThreadStack(
        name, position.stack, position.state, waiting(node, position.wait, position.time) or None
    )


def _current(selection: Selection) -> list[Dump]:
    """The record is a second behind, and lacks Python's names for threads. So py-spy is asked too."""
    live = selection.live
    processes = running_python(live)
    if not processes:
        raise TachoError(
            f"only Python processes have stacks to show, and none of these is one:{listing(live)}"
        )
    program = py_spy.find(os.environ.get("PATH", ""))
    read = [_dump(program, process) for process in processes] if program else []
    latest = {}
    for group in selection.groups:
        history = group.node.recording.stacks if any(it.threads for it in read) else _up_to_date(group)
        for dump in _recorded(group, history, math.inf, selection.offset(group.node)):
            if not group.is_here or any(it.pid == dump.pid for it in live):
                latest[dump.node, dump.pid] = replace(dump, time=None) if group.is_here else dump
    for dump in read:
        known = latest.get((dump.node, dump.pid))
        latest[dump.node, dump.pid] = _with_states(dump, known) if known else dump
    dumps = sorted(latest.values(), key=lambda it: (it.node, it.pid))
    if not dumps:
        raise TachoError(f"no stacks of it are recorded, and reading them now needs py-spy: {_INSTALL}")
    if all(dump.error for dump in dumps):
        raise TachoError(dumps[0].error)
    return dumps + _captured(selection, only_on=selection.elsewhere)


def _up_to_date(group: ProcessGroup) -> StackHistory:
    """Waits for a live recorder's next batch of samples."""
    recording = group.node.recording
    now = machine.uptime() - recording.metadata["uptime_origin"]
    deadline = time.monotonic() + (_BATCHES_SECONDS if group.live else 0)
    while True:
        history = StackHistory(recording.folder)
        if time.monotonic() >= deadline or any(it.stack and it.time >= now for it in history.at()):
            return history
        time.sleep(_POLL_SECONDS)


def _with_states(dump: Dump, recorded: Dump) -> Dump:
    """Only the record knows what a thread waits for, which still holds if the thread has not moved."""
    if dump.error:
        return recorded
    known = {it.stack[0][:3]: it for it in recorded.threads}
    threads = [
        it._replace(state=same.state, waits=same.waits) if (same := known.get(it.stack[0][:3])) else it
        for it in dump.threads
    ]
    return replace(dump, threads=threads)


def _dump(program: str, process: ProcessInfo) -> Dump:
    identity = (machine.here().node, process.pid, process.label, None)
    try:
        tracing.require_permission(process.pid)
    except TachoError as error:
        return Dump(*identity, error=str(error))
    for _ in range(_ATTEMPTS):
        try:
            threads = threads_of(py_spy.dump(program, process.pid, _DUMP_SECONDS))
            frames = LiveFrames(process.pid, process.start_ticks)
            return Dump(*identity, [thread._replace(stack=frames.stack(thread.stack)) for thread in threads])
        except py_spy.Unreadable as error:
            reason = ascii(str(error))[1:-1]
    return Dump(
        *identity, error=f"py-spy could not read process {process.pid} ({reason}): try again, or upgrade it"
    )


def _captured(selection: Selection, only_on: list[str] | None = None) -> list[Dump]:
    """Each process's latest capture at a stall, in a record of release 0.1.0."""
    dumps = []
    for group in selection.groups:
        if only_on is None or (group.node.name in only_on and not group.is_here):
            latest = {event.id: event for event in group.node.events(StacksCaptured)}
            for process in group.processes:
                if event := latest.get(process.id):
                    threads = threads_of(event.threads)
                    dumps.append(Dump(group.node.name, process.pid, process.label, event.time, threads))
    return dumps


def as_json(dumps: list[Dump]) -> list[dict[str, object]]:
    return [
        vars(dump)
        | {"threads": [it._asdict() | {"stack": [at._asdict() for at in it.stack]} for it in dump.threads]}
        for dump in dumps
    ]
