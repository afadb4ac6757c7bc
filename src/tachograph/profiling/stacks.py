"""Where each process is in its Python code: now, or when the job stalled."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from typing import Any

from tachograph.common.errors import TachoError
from tachograph.common.units import format_duration
from tachograph.profiling import tracing
from tachograph.profiling.frames import LiveFrames
from tachograph.profiling.selection import Selection, listing, running_python
from tachograph.record import machine
from tachograph.record.events import StacksCaptured
from tachograph.record.frames import Frame, ThreadStack, threads_of
from tachograph.record.run import ProcessInfo
from tachograph.system import py_spy

_DUMP_SECONDS = 10
_ATTEMPTS = 3  # a process that is not paused can change under the reader
_INSTALL = "`pip install py-spy`"


@dataclass(frozen=True)
class Dump:
    """The stacks of one process, or why they could not be read."""

    node: str
    pid: int
    label: str
    time: float | None  # seconds into the run at which a stall's capture was taken; None for now
    threads: list[ThreadStack] = field(default_factory=list)
    error: str | None = None

    def as_answer(self) -> dict[str, Any]:
        """As a target sends it. A container may answer with an earlier release's code."""
        return vars(self) | {"threads": [thread._asdict() for thread in self.threads]}

    @classmethod
    def from_answer(cls, fields: dict[str, Any]) -> Dump:
        threads = [
            ThreadStack(it["name"], tuple(Frame(*at) for at in it["stack"])) for it in fields["threads"]
        ]
        return replace(cls(**fields), threads=threads)


def stacks_of(selection: Selection) -> list[Dump]:
    """The stacks of the chosen processes: live where one can be reached, and otherwise from the record."""
    if selection.live:
        return _current(selection)
    if dumps := _recorded(selection):
        return dumps
    if selection.elsewhere:
        selection.require_live("py-spy")
    whose = "" if selection.is_whole_job else " of the chosen processes"
    raise TachoError(
        f"{selection.name} recorded no stacks{whose}. They are captured when a job stalls, if py-spy is "
        f"installed ({_INSTALL}) and may trace it."
    )


def _current(selection: Selection) -> list[Dump]:
    live = selection.live
    processes = running_python(live)
    if not processes:
        raise TachoError(f"py-spy reads only Python processes, and none of these is one:{listing(live)}")
    program = py_spy.find(os.environ.get("PATH", ""))
    if program is None:
        raise TachoError(f"reading stacks needs py-spy: install it with {_INSTALL}")
    dumps = [_dump(program, process) for process in processes]
    if all(dump.error for dump in dumps):
        raise TachoError(dumps[0].error)
    return dumps + _recorded(selection, only_on=selection.elsewhere)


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


def _recorded(selection: Selection, only_on: list[str] | None = None) -> list[Dump]:
    """Each process's latest capture."""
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
        | {"threads": [{"name": it.name, "stack": [at._asdict() for at in it.stack]} for it in dump.threads]}
        for dump in dumps
    ]


def as_lines(dumps: list[Dump]) -> list[str]:
    """The dumps as text. Processes with the same stacks are printed once, so that the odd one out shows."""
    has_nodes = len({dump.node for dump in dumps}) > 1
    alike: dict[object, list[Dump]] = {}
    for dump in dumps:
        alike.setdefault((dump.error, *dump.threads), []).append(dump)
    lines = []
    for group in alike.values():
        for dump in group:
            when = "" if dump.time is None else f", captured {format_duration(dump.time)} in"
            lines.append(dump.label + (f" on {dump.node}" if has_nodes else "") + when)
        if not group[0].threads:
            lines.append(f"  {group[0].error or 'No thread is running Python code.'}")
        for thread in group[0].threads:
            lines.append(f"  {thread.name or 'Unnamed thread'}")
            for frame in thread.stack:
                place = f"{frame.file}:{frame.line}" if frame.line else frame.file
                lines.append(f"    {place} in {frame.function}" if place else f"    {frame.function}")
                if frame.source:
                    lines.append(f"      {frame.source}")
        lines.append("")
    return lines[:-1]
