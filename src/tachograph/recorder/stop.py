"""Stops a recorded job from another process on the same machine."""

from __future__ import annotations

import os
import signal
import time
from contextlib import closing, suppress

from tachograph.errors import TachoError
from tachograph.gpus import mps
from tachograph.record import machine
from tachograph.record.events import Event, EventWriter
from tachograph.record.run import Recording
from tachograph.recorder import procfs
from tachograph.recorder.tree import ProcessTree

_POLL_SECONDS = 0.05
_AFTER_KILL_SECONDS = 30


def stop(recording: Recording, grace: float) -> None:
    """SIGTERM to the top process, then to what it leaves behind. After `grace`, SIGKILL to all."""
    if not recording.is_here:
        raise TachoError(
            f"the job runs on {recording.place.node}, in another machine or container: run `tacho stop` there"
        )
    start = recording.first("start") or recording.first("gpu_wait")
    if start is None:
        raise TachoError("the job is still starting: try again in a moment")
    supervisor = {start["supervisor"]: start["supervisor_start_ticks"]}
    if recording.about["watching"]:
        send(supervisor, signal.SIGTERM)
        return
    with suppress(OSError), closing(EventWriter(str(recording.folder), "stop")) as writer:
        writer.queue(machine.uptime() - recording.about["uptime_origin"], "stop", grace=grace)
        writer.flush()
    if start["event"] == "gpu_wait":
        send(supervisor, signal.SIGTERM)
    else:
        known = {process.pid: process.start_ticks for process in recording.processes.values()}
        terminate(start, known, grace, (recording.first("gpu_share") or {}).get("mps_pipe"))
    send(supervisor, signal.SIGCONT)


def terminate(start: Event, alive: dict[int, int], grace: float, mps_pipe: str | None) -> None:
    """`alive` has the start times of the processes already known to be the job's."""
    top = start["pid"]
    has_supervisor = procfs.is_alive(start["supervisor"], start["supervisor_start_ticks"])
    tree = ProcessTree(
        top, start["start_ticks"], start["supervisor"] if has_supervisor else None, start["helpers"]
    )
    warned: set[int] = set()
    deadline = time.monotonic() + grace
    while True:
        alive = {pid: ticks for pid, ticks in alive.items() if procfs.is_alive(pid, ticks)}
        tree.members = set(alive)
        alive |= {pid: stat.start_ticks for pid, stat in tree.discover().items() if not stat.has_ended}
        tree.adopter = None  # its next child will be the one that gives the verdict
        if not alive:
            return
        if time.monotonic() > deadline + _AFTER_KILL_SECONDS:
            raise TachoError(f"pids {sorted(alive)} outlast SIGKILL: they are stuck in a driver or a mount")
        # Workers are spared at first, so that the job can still use them to save its work.
        due = {pid: alive[pid] for pid in ({top} if top in alive else alive.keys()) - warned}
        if mps_pipe and not warned:
            mps.detach_clients(mps_pipe, [pid for pid in alive if not _handles_sigterm(pid)])
            deadline = time.monotonic() + grace
        send(due, signal.SIGTERM, signal.SIGCONT)
        warned.update(due)
        if time.monotonic() >= deadline:
            if mps_pipe:
                mps.detach_clients(mps_pipe, alive)
                mps_pipe, deadline = None, time.monotonic()
            send(alive, signal.SIGKILL)
        time.sleep(_POLL_SECONDS)


def _handles_sigterm(pid: int) -> bool:
    """Then it may yet need its GPU, to save its work."""
    status = procfs.KernelFile(f"/proc/{pid}/status", keep_open=False).read()
    caught = (status.partition(b"\nSigCgt:")[2].split() or [b"0"])[0]
    return bool(int(caught, 16) >> signal.SIGTERM - 1 & 1)


def send(processes: dict[int, int], *numbers: int) -> None:
    for pid, start_ticks in processes.items():
        with suppress(ProcessLookupError):
            for number in numbers if procfs.is_alive(pid, start_ticks) else ():
                os.kill(pid, number)
