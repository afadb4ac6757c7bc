"""Opens a stored run."""

from __future__ import annotations

import os
import re
import stat
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict

from tachograph.common.errors import TachoError
from tachograph.record import home, launchers, layout, locks, machine, schema
from tachograph.record.collectives import CollectiveHistory
from tachograph.record.event_log import read_events
from tachograph.record.events import (
    ENDINGS,
    AnyEvent,
    ContainerExited,
    Event,
    GpuGranted,
    JobExited,
    JobStarted,
    PostMortem,
    ProcessEnded,
    ProcessNamed,
    ProcessStarted,
    StartFailed,
    WatchEnded,
)
from tachograph.record.gpu_heap import GpuHeapHistory
from tachograph.record.heap import HeapHistory
from tachograph.record.output import OutputReader
from tachograph.record.placement import Placement, placements_in, targets_in
from tachograph.record.sample_reader import SampleFile
from tachograph.record.slurm import SlurmPlace
from tachograph.record.stack_history import StackHistory

PROOFS_OF_END = (*ENDINGS, ContainerExited, PostMortem)

_HEARTBEAT_GRACE_SECONDS = 15  # three missed heartbeats


class Metadata(TypedDict):
    """What a recorder knew when it started: its `recorder.json`."""

    place: dict[str, Any]  # the fields of `machine.Place`
    started_at: float  # in Unix time
    uptime_origin: float  # the same moment on CLOCK_BOOTTIME
    monotonic_origin: float  # and on CLOCK_MONOTONIC
    command: list[str]
    watching: bool
    record: bool
    collect: bool  # absent where it is not known
    detailed: bool
    interval: float
    cpus_available: int | None
    limits_set: dict[str, Any]  # memory, cpus and shm, as they were asked for
    slurm_seconds_left: float | None
    slurm: dict[str, Any] | None  # the fields of `SlurmPlace`; may be absent
    is_detached: bool  # from the terminal; may be absent
    tags: list[str]  # may be absent
    is_launcher: bool  # its command only asks Slurm for tasks; may be absent


@dataclass
class ProcessInfo:
    """One of the job's processes, from all the events about it."""

    id: int
    pid: int
    parent: int | None  # an id
    name: str
    started: float
    start_ticks: int  # 0 where unknown, which is no live process's
    role: str | None = None
    script: str | None = None
    last_seen: float | None = None
    ended: float | None = None
    status: int | None = None  # the exit code, or minus the signal
    rank: int | None = None

    def seen_after(self, time: float) -> bool:
        """Whether a process that has ended is known to have been alive after that time."""
        return self.last_seen is not None and self.last_seen > time

    @property
    def label(self) -> str:
        details = ", ".join(filter(None, (self.script, self.role)))
        return f"pid {self.pid}, {self.name}" + (f" ({details})" if details else "")


@dataclass
class Recording:
    """What one recorder wrote. Events and samples are read once, on first use."""

    folder: Path
    metadata: Metadata = field(repr=False)

    @classmethod
    def ended(cls, folder: str | None, metadata: Metadata, ending: Event) -> Recording:
        """A recording with the ending that its recorder knows, even where the store failed to keep it."""
        recording = cls(Path(folder or "/nonexistent"), metadata)
        recording.events = read_events(folder) if folder else []
        if not recording.ending:
            recording.events.append(ending)
        recording.is_running = False
        return recording

    @property
    def place(self) -> machine.Place:
        return machine.Place._make(map(self.metadata["place"].get, machine.Place._fields))

    @cached_property
    def slurm(self) -> SlurmPlace | None:
        return SlurmPlace.of(self.metadata.get("slurm"))

    @property
    def is_launcher(self) -> bool:
        return bool(self.metadata.get("is_launcher"))

    @property
    def started_at(self) -> float:
        return float(self.metadata["started_at"])

    @property
    def is_on_this_boot(self) -> bool:
        boot = self.place.boot_id
        return boot is not None and boot == machine.here().boot_id and self.mirror is None

    @property
    def is_here(self) -> bool:
        """Whether its pids are ours to look at and signal."""
        return self.place == machine.here() and self.mirror is None and not self.is_foreign

    @property
    def is_foreign(self) -> bool:
        return home.is_foreign(self.folder.parent.parent)

    @cached_property
    def mirror(self) -> dict[str, Any] | None:
        """How things stood on the target at the last pull, if this is a copy of a record there."""
        path = self.folder / layout.MIRROR
        return _read_json(path, schema.is_mirror) if path.exists() else None

    @cached_property
    def events(self) -> list[Event]:
        return read_events(str(self.folder))

    @cached_property
    def samples(self) -> SampleFile:
        return SampleFile(self.folder / layout.SAMPLES)

    @cached_property
    def heap(self) -> HeapHistory:
        return HeapHistory(self.folder)

    @cached_property
    def gpu_heap(self) -> GpuHeapHistory:
        return GpuHeapHistory(self.folder)

    @cached_property
    def collectives(self) -> CollectiveHistory:
        return CollectiveHistory(self.folder)

    @cached_property
    def stacks(self) -> StackHistory:
        return StackHistory(self.folder)

    def output(self, last_segments: int | None = None) -> OutputReader:
        return OutputReader(str(self.folder), last_segments)

    def events_of(self, kind: type[AnyEvent]) -> list[AnyEvent]:
        return [event for event in self.events if isinstance(event, kind)]

    def first(self, kind: type[AnyEvent]) -> AnyEvent | None:
        return next((event for event in self.events if isinstance(event, kind)), None)

    def has(self, *kinds: type[Event]) -> bool:
        return any(isinstance(event, kinds) for event in self.events)

    @property
    def ending(self) -> JobExited | StartFailed | WatchEnded | None:
        """The event with which the recorder saw the run out."""
        return next((event for event in self.events if isinstance(event, ENDINGS)), None)

    @property
    def mps_pipe(self) -> str | None:
        """The folder of the MPS daemon that the job was given."""
        granted = self.first(GpuGranted)
        return granted.mps_pipe if granted else None

    @property
    def heap_folder(self) -> str | None:
        """Where the heap sampler keeps its state, on the job's machine."""
        start = self.first(JobStarted)
        return start.heap_folder if start else None

    @cached_property
    def processes(self) -> dict[int, ProcessInfo]:
        found: dict[int, ProcessInfo] = {}
        for event in self.events:
            if isinstance(event, ProcessStarted):
                found[event.id] = ProcessInfo(
                    event.id, event.pid, event.parent, event.name, event.started, event.start_ticks
                )
            elif isinstance(event, ProcessNamed) and (process := found.get(event.id)):
                process.name, process.role, process.script = event.name, event.role, event.script
                process.rank = _rank_of(event)
            elif isinstance(event, ProcessEnded) and (process := found.get(event.id)):
                process.last_seen, process.ended, process.status = event.last_seen, event.time, event.status
        return found

    @cached_property
    def is_running(self) -> bool:
        if self.mirror:
            return bool(self.mirror["is_running"]) and not self.has(*ENDINGS, ContainerExited)
        # The lock comes first: a recorder writes its ending before it lets go.
        locked = self._is_locked()
        if locked is False:
            self.__dict__.pop("events", None)
            return False
        if self.has(*PROOFS_OF_END):
            return False
        if locked:
            return True
        return time.time() - self.last_written_at() < _HEARTBEAT_GRACE_SECONDS

    def is_being_written(self) -> bool:
        """Whether its recorder lives, which it does after the job's end while the verdict is given."""
        return bool(self._is_locked())

    def last_written_at(self) -> float:
        """The last sign of life, in Unix time. The supervisor touches its lock file as a heartbeat."""
        written = (self.folder / name for name in (layout.SAMPLES, layout.ALIVE, layout.METADATA))
        return max(path.stat().st_mtime for path in written if path.exists())

    def _is_locked(self) -> bool | None:
        """Whether the recorder still holds its lock; None where only its heartbeat can tell."""
        return locks.is_held(self.folder / layout.ALIVE) if self.is_on_this_boot else None


@dataclass
class StoredRun:
    """A run's folder in the store."""

    folder: Path
    id: str
    name: str
    created_at: float
    created_since_boot: tuple[str, float] | None = None  # the boot's id, and the seconds since

    @classmethod
    def open(cls, folder: Path) -> StoredRun:
        if home.is_foreign(folder):
            _check_plain(folder)
        manifest = _read_json(folder / layout.MANIFEST, schema.has_format)
        if manifest["format"] != layout.FORMAT:
            raise TachoError(
                f"{folder} is in format {manifest['format']}, and this tacho reads format {layout.FORMAT}: "
                "upgrade tachograph"
            )
        manifest = _read_json(folder / layout.MANIFEST, schema.is_manifest)
        booted = (manifest["boot_id"], manifest["uptime"]) if schema.has_uptime(manifest) else None
        return cls(folder, manifest["id"], manifest["name"], manifest["created_at"], booted)

    @property
    def is_foreign(self) -> bool:
        return home.is_foreign(self.folder)

    def placements(self) -> list[Placement]:
        return placements_in(self.folder)

    @property
    def target(self) -> str:
        return ", ".join(targets_in(self.folder)) or "local"

    @property
    def is_starting(self) -> bool:
        """Whether a recording may still come, for a run that has none."""
        return bool(launchers.pids(self.folder)) or any(not found.is_complete for found in self.placements())

    def recordings(self, of: list[Placement] | None = None) -> list[Recording]:
        """In order of their start. The recorder beside srun is left out once each of its tasks has one."""
        found = self._all_recordings(of)
        tasks = [it for it in found if not it.is_launcher]
        expected = max((it.slurm.tasks or 0 for it in tasks if it.slurm), default=0)
        return tasks if 0 < expected <= len(tasks) else found

    def launcher(self) -> Recording | None:
        """The latest recorder that ran beside srun."""
        return next((it for it in reversed(self._all_recordings()) if it.is_launcher), None)

    def _all_recordings(self, of: list[Placement] | None = None) -> list[Recording]:
        paths = list(self.folder.glob(f"{layout.RECORDERS}/*/{layout.METADATA}"))
        if of is not None:
            folders = {folder for placement in of for folder in placement.recorder_folders()}
            paths = [path for path in paths if path.parent in folders]
        found = [Recording(path.parent, _read_json(path, schema.is_metadata)) for path in paths]
        return sorted(found, key=lambda recording: recording.started_at)


def _check_plain(path: Path) -> None:
    """In another user's run, a link could show the reader's own files, and a pipe could hold a reader up."""
    mode = path.lstat().st_mode
    if not stat.S_ISREG(mode) and not stat.S_ISDIR(mode):
        raise TachoError(f"{path} is not a plain file, so that user's run is not opened")
    if stat.S_ISDIR(mode) and path.name != layout.TASKS and os.access(path, os.R_OK, effective_ids=True):
        for inner in path.iterdir():
            with suppress(FileNotFoundError):
                _check_plain(inner)


def _rank_of(event: ProcessNamed) -> int | None:
    """A process's rank. The first release had no field for it, and stored it only in the role."""
    in_role = re.search(r"rank (\d{1,9})$", event.role) if event.rank is None and event.role else None
    return int(in_role[1]) if in_role else event.rank


def _read_json(path: Path, check: schema.Check) -> Any:
    content = schema.parse(path.read_bytes(), check)
    if content is None:
        raise TachoError(f"{path} is damaged: restore it from a copy, or delete the folder that it is in")
    return content
