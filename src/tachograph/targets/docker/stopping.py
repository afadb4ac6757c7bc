"""Stops a container from the host, since a process of ours inside would take of the job's memory."""

from __future__ import annotations

import signal
import time

from tachograph.record.events import JobStarted
from tachograph.recorder import stop
from tachograph.system import procfs
from tachograph.targets.docker.engine import Engine
from tachograph.targets.docker.handle import ContainerHandle

_POLL_SECONDS = 0.05


def seen_from_the_host(engine: Engine, custody: ContainerHandle) -> JobStarted | None:
    """The start of the job, with the container's first process as the job's top one."""
    container = engine.running(custody.name)
    pid = container and container["State"]["Pid"]
    if not pid or not (stat := procfs.stat_of(pid)):
        return None
    ticks = stat.start_ticks
    return JobStarted(
        pid=pid, name=stat.name, start_ticks=ticks, supervisor=pid, supervisor_start_ticks=ticks, helpers=[]
    )


def terminate(engine: Engine, custody: ContainerHandle, grace: float) -> None:
    """Through Docker, as the job may be another user's."""
    recording = custody.recording()
    if recording is None:
        return
    mps_pipe = recording.mps_pipe
    if mps_pipe and (start := seen_from_the_host(engine, custody)):  # then it is ours, and needs more care
        stop.terminate(start, {}, grace, mps_pipe)
        return
    for number in (signal.SIGTERM, signal.SIGCONT):
        engine.signal(custody.name, number)
    deadline = time.monotonic() + grace
    while recording.is_being_written() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    if (recording := custody.recording()) and recording.is_running:
        engine.signal(custody.name, signal.SIGKILL)
