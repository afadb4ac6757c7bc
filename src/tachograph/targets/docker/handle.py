"""A run's container, and the duty to see to its end.

The duty is a file beside the placement. Whoever has its lock does the work: the keeper, or after its death
any command. The file names the keeper, is emptied once only `--on-exit` is left, and is then deleted.
"""

from __future__ import annotations

import fcntl
import os
from contextlib import suppress
from pathlib import Path
from typing import IO

from tachograph.record import container_access, layout, machine
from tachograph.record.event_log import append_event
from tachograph.record.events import Event, JobStarted
from tachograph.record.placement import Placement
from tachograph.record.run import Recording, StoredRun
from tachograph.recorder.supervisor.leftovers import HOST_WRITER
from tachograph.system import procfs


class ContainerHandle:
    def __init__(self, placement: Placement) -> None:
        self.placement = placement
        self.duty = placement.path.with_suffix(".duty")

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
        container_access.drop_oddities(self.folder)
        append_event(str(self.folder), HOST_WRITER, event.at(when))

    def take(self, is_new: bool = False) -> IO[bytes] | None:
        """The locked file, unless someone else has it or the work is done."""
        with suppress(FileNotFoundError):
            file = open(os.open(self.duty, os.O_RDWR | os.O_CREAT * is_new, 0o600), "r+b", 0)  # noqa: SIM115
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.fstat(file.fileno()).st_nlink:
                    return file
            file.close()
        return None

    def sign(self, duty: IO[bytes]) -> None:
        stat = procfs.stat_of(os.getpid())
        os.pwrite(duty.fileno(), f"{os.getpid()} {stat and stat.start_ticks}".encode(), 0)

    def keeper(self) -> dict[int, int]:
        """Its pid and start, if known."""
        with suppress(FileNotFoundError, ValueError):
            pid, start_ticks = map(int, self.duty.read_bytes().split())
            return {pid: start_ticks}
        return {}

    @property
    def is_recorded(self) -> bool:
        """Whether the record is whole, and the container gone."""
        with suppress(FileNotFoundError):
            return not self.duty.stat().st_size
        return True
