"""Stops a recorded job from another process on the same machine."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Mapping
from contextlib import suppress

from tachograph.common.errors import TachoError
from tachograph.gpus import mps
from tachograph.record import machine
from tachograph.record.event_log import append_event
from tachograph.record.events import GpuQueued, JobStarted, StopRequested
from tachograph.record.run import Recording
from tachograph.system import procfs
from tachograph.system.process_tree import ProcessTree

_POLL_SECONDS = 0.05
_FOLLOWING_SECONDS = 1  # for another user's process to end after one that we signalled
_AFTER_KILL_SECONDS = 30


def stop(recording: Recording, grace: float) -> None:
    """Stops the recording's job, or ends its watch or its wait for a GPU."""
    if not recording.is_here:
        raise TachoError(
            f"the job runs on {recording.place.node}, in another machine or container: run `tacho stop` there"
        )
    start = recording.first(JobStarted) or recording.first(GpuQueued)
    if start is None:
        raise TachoError("the job is still starting: try again in a moment")
    supervisor = {start.supervisor: start.supervisor_start_ticks}
    if recording.metadata["watching"]:
        send(supervisor, signal.SIGTERM)
        return
    with suppress(OSError):
        now = machine.uptime() - recording.metadata["uptime_origin"]
        append_event(str(recording.folder), "stop", StopRequested(time=now, grace=grace))
    if isinstance(start, GpuQueued):
        send(supervisor, signal.SIGTERM)
    else:
        known = {process.pid: process.start_ticks for process in recording.processes.values()}
        terminate(start, known, grace, recording.mps_pipe)
    send(supervisor, signal.SIGCONT)


def terminate(start: JobStarted, alive: dict[int, int], grace: float, mps_pipe: str | None) -> None:
    """Sends SIGTERM to the top process, then to what it leaves behind, and after `grace` SIGKILL to all.

    `alive` has the start times of the processes already known to be the job's.
    """
    top = start.pid
    has_supervisor = procfs.is_alive(start.supervisor, start.supervisor_start_ticks)
    tree = ProcessTree(
        top, start.start_ticks or 0, start.supervisor if has_supervisor else None, start.helpers
    )
    signalled: set[int] = set()
    deadline = time.monotonic() + grace
    while alive := tree.living(alive):
        tree.adopter = None  # its next child will be the one that gives the verdict
        ours = {pid: ticks for pid, ticks in alive.items() if may_signal(pid)}
        # Another user's may yet follow one that we have signalled, as the command of `sudo` does.
        if not ours and (not signalled or time.monotonic() > deadline + _FOLLOWING_SECONDS):
            raise TachoError(
                "the job has processes of another user, which cannot be stopped from here: "
                f"run `sudo kill {' '.join(map(str, sorted(alive)))}`"
            )
        if time.monotonic() > deadline + _AFTER_KILL_SECONDS:
            raise TachoError(f"pids {sorted(ours)} outlast SIGKILL: they are stuck in a driver or a mount")
        # Workers are spared at first, so that the job can still use them to save its work.
        due = {pid: ours[pid] for pid in ({top} if top in ours else ours.keys()) - signalled}
        if mps_pipe and not signalled:
            mps.detach_clients(mps_pipe, [pid for pid in ours if not _handles_sigterm(pid)])
            deadline = time.monotonic() + grace
        send(due, signal.SIGTERM, signal.SIGCONT)
        signalled.update(due)
        if time.monotonic() >= deadline:
            if mps_pipe:
                mps.detach_clients(mps_pipe, ours)
                mps_pipe, deadline = None, time.monotonic()
            send(ours, signal.SIGKILL)
        time.sleep(_POLL_SECONDS)


def may_signal(pid: int) -> bool:
    with suppress(ProcessLookupError):
        try:
            os.kill(pid, 0)
        except PermissionError:
            return False
    return True


def _handles_sigterm(pid: int) -> bool:
    """Whether the process catches SIGTERM. If so, it may still need its GPU to save its work."""
    return procfs.has_signal(pid, b"SigCgt:", signal.SIGTERM)


def send(processes: Mapping[int, int | None], *numbers: int) -> None:
    """Signals each process that is still alive. `processes` has their start times by pid."""
    for pid, start_ticks in processes.items():
        with suppress(ProcessLookupError, PermissionError):  # it has just ended, or changed its user
            for number in numbers if procfs.is_alive(pid, start_ticks) else ():
                os.kill(pid, number)
