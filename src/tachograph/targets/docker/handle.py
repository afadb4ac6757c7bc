"""A run's container, as any tacho process on the host finds it, stops it and cleans up after it.

The cleanup lock is a file beside the placement. Whoever holds it does the cleanup: the monitor, or after its
death any command. The file names the monitor, is emptied once only `--on-exit` is left, and is then deleted.
"""

from __future__ import annotations

import fcntl
import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

from tachograph.record import container_access, layout, machine
from tachograph.record.event_log import append_event
from tachograph.record.events import Event, JobStarted
from tachograph.record.placement import Placement
from tachograph.record.run import Recording, StoredRun
from tachograph.recorder import stop
from tachograph.recorder.supervisor.leftovers import HOST_WRITER
from tachograph.system import procfs
from tachograph.targets.docker.engine import Engine

_POLL_SECONDS = 0.05


class ContainerHandle:
    """The container of one placement, with its recorder's folder and its cleanup lock."""

    def __init__(self, placement: Placement) -> None:
        self.placement = placement
        self.cleanup_lock = placement.path.with_suffix(".duty")  # the name that stored runs have

    @property
    def name(self) -> str:
        return str(self.placement.state["container"])

    @property
    def trial_name(self) -> str:
        return f"{self.name}-trial"

    @property
    def folder(self) -> Path:
        return Path(self.placement.run_folder, layout.RECORDERS, self.placement.state["recorder"])

    def recording(self) -> Recording | None:
        return next(iter(StoredRun.open(self.placement.run_folder).recordings(of=[self.placement])), None)

    def has_started(self) -> bool:
        recording = self.recording()
        return bool(recording and recording.first(JobStarted))

    def note(self, event: Event, when: float | None = None) -> None:
        """Add an event to the record, by default with the present time."""
        if when is None:
            recording = self.recording()
            when = machine.uptime() - recording.metadata["uptime_origin"] if recording else 0
        # The container can put anything in this folder, and a link must not lead us to write elsewhere.
        container_access.remove_non_files(self.folder)
        append_event(str(self.folder), HOST_WRITER, event.at(when))

    def lock_cleanup(self, is_new: bool = False) -> IO[bytes] | None:
        """Takes the cleanup lock. None if someone else has it, or the cleanup is done."""
        flags = os.O_RDWR | os.O_CREAT if is_new else os.O_RDWR
        with suppress(FileNotFoundError):
            file = open(os.open(self.cleanup_lock, flags, 0o600), "r+b", 0)  # noqa: SIM115
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.fstat(file.fileno()).st_nlink:
                    return file
            file.close()
        return None

    def name_monitor(self, lock: IO[bytes]) -> None:
        stat = procfs.stat_of(os.getpid())
        os.pwrite(lock.fileno(), f"{os.getpid()} {stat and stat.start_ticks}".encode(), 0)

    def monitor(self) -> dict[int, int]:
        """The monitor's start time by its pid, if they are known."""
        with suppress(FileNotFoundError, ValueError):
            pid, start_ticks = map(int, self.cleanup_lock.read_bytes().split())
            return {pid: start_ticks}
        return {}

    @property
    def is_recorded(self) -> bool:
        """Whether the record is whole, and the container gone."""
        with suppress(FileNotFoundError):
            return not self.cleanup_lock.stat().st_size
        return True


def seen_from_the_host(engine: Engine, handle: ContainerHandle) -> JobStarted | None:
    """The start of the job, with the container's first process as the job's top one."""
    container = engine.running(handle.name)
    pid = container and container["State"]["Pid"]
    if not pid or not (stat := procfs.stat_of(pid)):
        return None
    ticks = stat.start_ticks
    return JobStarted(
        pid=pid, name=stat.name, start_ticks=ticks, supervisor=pid, supervisor_start_ticks=ticks, helpers=[]
    )


def terminate(engine: Engine, handle: ContainerHandle, grace: float) -> None:
    """Stops the job from the host, since a process of ours inside would count against its memory.

    The signals go through Docker, as the job may be another user's.
    """
    recording = handle.recording()
    if recording is None:
        return
    mps_pipe = recording.mps_pipe
    if mps_pipe and (start := seen_from_the_host(engine, handle)):  # then it is ours, and needs more care
        stop.terminate(start, {}, grace, mps_pipe)
        return
    for number in (signal.SIGTERM, signal.SIGCONT):
        engine.signal(handle.name, number)
    deadline = time.monotonic() + grace
    while recording.is_being_written() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    if (recording := handle.recording()) and recording.is_running:
        engine.signal(handle.name, signal.SIGKILL)
