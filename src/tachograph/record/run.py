"""Opens a stored run."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from tachograph.errors import TachoError
from tachograph.record import launchers, layout, locks, machine, shapes
from tachograph.record.events import Event, read_events
from tachograph.record.heap import HeapHistory
from tachograph.record.output import OutputReader
from tachograph.record.placement import Placement, placements_in
from tachograph.record.sample_reader import SampleFile

ENDINGS = ("exit", "start_failed", "watch_ended")
PROOFS_OF_END = (*ENDINGS, "container_exit", "post_mortem")

_HEARTBEAT_GRACE_SECONDS = 15


@dataclass
class ProcessInfo:
    id: int
    pid: int
    parent: int | None  # an id
    name: str
    started: float
    start_ticks: int
    role: str | None = None
    script: str | None = None
    last_seen: float | None = None
    ended: float | None = None
    status: int | None = None  # the exit code, or minus the signal

    @property
    def label(self) -> str:
        details = ", ".join(filter(None, (self.script, self.role)))
        return f"pid {self.pid}, {self.name}" + (f" ({details})" if details else "")


@dataclass
class Recording:
    """What one recorder wrote. Events and samples are read once, on first use."""

    folder: Path
    about: dict[str, Any] = field(repr=False)

    @classmethod
    def ended(cls, folder: str | None, about: dict[str, Any], ending: Event) -> Recording:
        """For the recorder itself, which knows the ending even where the store has failed to keep it."""
        recording = cls(Path(folder or "/nonexistent"), about)
        recording.events = read_events(folder) if folder else []
        if not recording.first(*ENDINGS):
            recording.events.append(ending)
        recording.is_running = False
        return recording

    @property
    def place(self) -> machine.Place:
        return machine.Place._make(map(self.about["place"].get, machine.Place._fields))

    @property
    def started_at(self) -> float:
        return float(self.about["started_at"])

    @property
    def is_on_this_boot(self) -> bool:
        boot = self.place.boot_id
        return boot is not None and boot == machine.here().boot_id and self.mirror is None

    @property
    def is_here(self) -> bool:
        """Whether its pids are ours to look at and signal."""
        return self.place == machine.here() and self.mirror is None

    @cached_property
    def mirror(self) -> dict[str, Any] | None:
        """For a copy of a record that is kept on a target: how things stood there at the last pull."""
        path = self.folder / layout.MIRROR
        return _read_json(path, shapes.is_mirror) if path.exists() else None

    @cached_property
    def events(self) -> list[Event]:
        return read_events(str(self.folder))

    @cached_property
    def samples(self) -> SampleFile:
        return SampleFile(self.folder / layout.SAMPLES)

    @cached_property
    def heap(self) -> HeapHistory:
        return HeapHistory(self.folder)

    def output(self, last_segments: int | None = None) -> OutputReader:
        return OutputReader(str(self.folder), last_segments)

    def first(self, *kinds: str) -> Event | None:
        return next((event for event in self.events if event["event"] in kinds), None)

    @cached_property
    def processes(self) -> dict[int, ProcessInfo]:
        found: dict[int, ProcessInfo] = {}
        for event in self.events:
            kind = event["event"]
            if kind == "process":
                details = (event[key] for key in ("id", "pid", "parent", "name", "started", "start_ticks"))
                found[event["id"]] = ProcessInfo(*details)
            elif kind == "process_named" and (process := found.get(event["id"])):
                process.name, process.role, process.script = event["name"], event["role"], event["script"]
            elif kind == "process_ended" and (process := found.get(event["id"])):
                process.last_seen, process.ended = event["last_seen"], event["time"]
                process.status = event["status"]
        return found

    @cached_property
    def is_running(self) -> bool:
        if self.mirror:
            return bool(self.mirror["is_running"]) and not self.first(*ENDINGS, "container_exit")
        # The lock comes first: a recorder writes its ending before it lets go.
        locked = self._is_locked()
        if locked is False:
            self.__dict__.pop("events", None)
            return False
        if self.first(*PROOFS_OF_END):
            return False
        if locked:
            return True
        return time.time() - self.last_written_at() < _HEARTBEAT_GRACE_SECONDS

    def is_being_written(self) -> bool:
        """Also true after the job's end, while its verdict is given."""
        return bool(self._is_locked())

    def last_written_at(self) -> float:
        """The supervisor touches its lock file every five seconds, as a heartbeat."""
        written = (self.folder / name for name in (layout.SAMPLES, layout.ALIVE, layout.ABOUT))
        return max(path.stat().st_mtime for path in written if path.exists())

    def _is_locked(self) -> bool | None:
        """Whether the recorder still holds its lock; None where only its heartbeat can tell."""
        return locks.is_held(self.folder / layout.ALIVE) if self.is_on_this_boot else None


@dataclass
class Run:
    folder: Path
    id: str
    name: str
    created_at: float
    created_since_boot: tuple[str, float] | None = None  # the boot's id, and the seconds since

    @classmethod
    def open(cls, folder: Path) -> Run:
        manifest = _read_json(folder / layout.MANIFEST, shapes.has_format)
        if manifest["format"] != layout.FORMAT:
            raise TachoError(
                f"{folder} is in format {manifest['format']}, and this tacho reads format {layout.FORMAT}: "
                "upgrade tachograph"
            )
        manifest = _read_json(folder / layout.MANIFEST, shapes.is_manifest)
        booted = (manifest["boot_id"], manifest["uptime"]) if shapes.has_uptime(manifest) else None
        return cls(folder, manifest["id"], manifest["name"], manifest["created_at"], booted)

    def placements(self) -> list[Placement]:
        return placements_in(self.folder)

    @property
    def target(self) -> str:
        return ", ".join(sorted({placement.target for placement in self.placements()})) or "local"

    @property
    def is_starting(self) -> bool:
        """For a run with no recording: whether one may still come."""
        return bool(launchers.pids(self.folder)) or any(not found.is_complete for found in self.placements())

    def recordings(self, of: list[Placement] | None = None) -> list[Recording]:
        abouts = list(self.folder.glob(f"{layout.RECORDERS}/*/{layout.ABOUT}"))
        if of is not None:
            folders = {folder for placement in of for folder in placement.recorder_folders()}
            abouts = [about for about in abouts if about.parent in folders]
        found = [Recording(about.parent, _read_json(about, shapes.is_about)) for about in abouts]
        return sorted(found, key=lambda recording: recording.started_at)


def _read_json(path: Path, shape: shapes.Shape) -> dict[str, Any]:
    content: dict[str, Any] | None = shapes.parse(path.read_bytes(), shape)
    if content is None:
        raise TachoError(f"{path} is damaged: restore it from a copy, or delete the folder that it is in")
    return content
