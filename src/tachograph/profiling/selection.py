"""Which run and which processes the user means."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from tachograph.analysis.node import NodeModel
from tachograph.analysis.output.recovery import is_a_loader
from tachograph.common.errors import TachoError
from tachograph.record import store
from tachograph.record.run import ProcessInfo, Recording, StoredRun
from tachograph.recorder.sampler.probes.roles import role_of, script_of
from tachograph.system import procfs, py_spy
from tachograph.targets.runs import recordings_of

_MAX_LISTED = 12
_RAY_TITLE, _RAY_ROLE = "ray::", "ray actor or task "


class ProcessGroup(NamedTuple):
    """The chosen processes of one recorder."""

    node: NodeModel
    processes: list[ProcessInfo]

    @property
    def is_here(self) -> bool:
        return self.node.recording.is_here

    @property
    def live(self) -> list[ProcessInfo]:
        """Those that can be reached now."""
        return [process for process in self.processes if _is_alive(process)] if self.is_here else []


@dataclass(frozen=True)
class Selection:
    """The processes that the user means, by recorder."""

    run: StoredRun | None
    groups: list[ProcessGroup]
    is_whole_job: bool = False
    unrecorded: ProcessInfo | None = None  # a live process that belongs to no run
    started_at: float = 0  # of the run's first recorder

    def offset(self, node: NodeModel) -> float:
        """What to add to one of a node's times, for the run's."""
        return node.recording.started_at - self.started_at

    @property
    def name(self) -> str | None:
        return self.run.name if self.run else None

    @property
    def live(self) -> list[ProcessInfo]:
        return (
            [self.unrecorded] if self.unrecorded else [found for group in self.groups for found in group.live]
        )

    @property
    def is_running(self) -> bool:
        return any(group.node.is_running for group in self.groups)

    @property
    def elsewhere(self) -> list[str]:
        """The nodes on which chosen processes still run out of our reach."""
        return sorted(
            {
                group.node.name
                for group in self.groups
                if group.node.is_running and not group.is_here
                if any(process.ended is None for process in group.processes)
            }
        )

    def require_live(self, purpose: str) -> list[ProcessInfo]:
        if live := self.live:
            return live
        if self.elsewhere:
            raise TachoError(
                f"{self.name} runs on {', '.join(self.elsewhere)}, and {purpose} works only on the job's "
                "machine and in its container: run this there"
            )
        subject = f"{self.name} has" if self.is_whole_job else f"the chosen processes of {self.name} have"
        raise TachoError(
            f"{subject} ended, and {purpose} needs a live process: leave it out to read the record"
        )


def select(
    reference: str | None,
    pid: int | None = None,
    pattern: str | None = None,
    node: str | None = None,
    rank: int | None = None,
) -> Selection:
    """The processes that fit. Given a live pid and no run, the run is the one that it belongs to, if any."""
    if reference is None and pid is not None and (process := _describe(pid)):
        run = _run_of(process)
        if run is None:
            return Selection(None, [], unrecorded=process)
    elif reference is None and pid is not None and not store.all_runs():
        raise TachoError(f"no process has the pid {pid}: `ps -e` lists them")
    else:
        run = store.find(reference)
    recordings = recordings_of(run)
    started_at = recordings[0].started_at if recordings else 0
    groups = [_everything(found) for found in recordings if node in (None, found.place.node)]
    if all(group.node.is_queued for group in groups) and (groups or run.is_starting):
        raise TachoError(f"{run.name} has not started yet: `tacho why {run.id}` tells what it waits for")
    if pid is None and pattern is None and rank is None:
        return Selection(run, groups, is_whole_job=True, started_at=started_at)
    everyone = [process for group in groups for process in group.processes]
    if rank is not None:
        wanted, lacking = (
            [it for it in everyone if it.rank == rank and not is_a_loader(it)],
            f"has the rank {rank}",
        )
    elif pattern is not None:
        wanted, lacking = _named(everyone, pattern), f"has a name, role or script like {pattern!r}"
    else:
        wanted, lacking = [it for it in everyone if it.pid == pid], f"has the pid {pid}"
    if not wanted:
        known = sorted(everyone, key=lambda process: process.ended is not None)
        raise TachoError(f"no process of {run.name} {lacking}. Choose from:{listing(known) or ' none'}")
    identities = set(map(id, wanted))
    groups = [
        ProcessGroup(group.node, [it for it in group.processes if id(it) in identities]) for group in groups
    ]
    return Selection(run, [group for group in groups if group.processes], started_at=started_at)


def running_python(processes: Iterable[ProcessInfo]) -> list[ProcessInfo]:
    """Those that run Python. One that we may not look at is kept, so that the user hears why."""
    found = []
    for process in processes:
        try:
            if py_spy.runs_python(process.pid):
                found.append(process)
        except PermissionError:
            found.append(process)
        except OSError:
            continue
    return found


def listing(processes: list[ProcessInfo]) -> str:
    labels = [ascii(process.label)[1:-1] for process in processes[:_MAX_LISTED]]
    more = [f"and {len(processes) - _MAX_LISTED} more"] if len(processes) > _MAX_LISTED else []
    return "".join(f"\n  {line}" for line in labels + more)


def _named(processes: list[ProcessInfo], pattern: str) -> list[ProcessInfo]:
    """Those whose whole name fits, so that `rank 1` is not also `rank 10`; or else a part of it."""
    typed = pattern.lower()
    # The kernel keeps 15 letters of a name, so the rest of a Ray title is found in the role.
    globs = {typed, typed.replace(_RAY_TITLE, _RAY_ROLE, 1)}
    for form in ("{}", "*{}*"):
        found = [
            process
            for process in processes
            if any(
                text and fnmatchcase(text.lower(), form.format(glob))
                for text in (process.name, process.role, process.script)
                for glob in globs
            )
        ]
        if found:
            break
    return found


def _everything(recording: Recording) -> ProcessGroup:
    """All of a recorder's processes. A live one is named afresh, since the record may lag behind."""
    group = ProcessGroup(NodeModel(recording), [])
    is_here = group.is_here
    for process in group.node.processes.values():
        now = _describe(process.pid) if is_here and _is_alive(process) else None
        if now:
            process = replace(
                process, name=now.name, role=now.role or process.role, script=now.script or process.script
            )
        group.processes.append(process)
    return group


def _is_alive(process: ProcessInfo) -> bool:
    return process.ended is None and procfs.is_alive(process.pid, process.start_ticks)


def _describe(pid: int) -> ProcessInfo | None:
    stat = procfs.stat_of(pid)
    if stat is None or stat.has_ended or stat.is_thread:
        return None
    arguments, environment = [""], [b""]
    with suppress(OSError):
        arguments = os.fsdecode(procfs.read(f"/proc/{pid}/cmdline")).split("\0")
        environment = procfs.read(f"/proc/{pid}/environ").split(b"\0")
    role, rank = role_of(stat.name, arguments, dict(entry.partition(b"=")[::2] for entry in environment))
    return ProcessInfo(-1, pid, None, stat.name, 0, stat.start_ticks, role, script_of(arguments), rank=rank)


def _run_of(process: ProcessInfo) -> StoredRun | None:
    for run in reversed(store.all_runs()):
        with suppress(TachoError, OSError):
            for recording in run.recordings():
                if recording.is_here and recording.is_running:
                    known = NodeModel(recording).processes.values()
                    if any((it.pid, it.start_ticks) == (process.pid, process.start_ticks) for it in known):
                        return run
    return None
