"""One launch of a run on this machine, and its files."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tachograph.record import layout, locks, machine
from tachograph.record.events import JobStarted
from tachograph.record.home import own_folder, runs_folder
from tachograph.record.placement import Placement
from tachograph.record.run import Recording, StoredRun
from tachograph.system import procfs


class LaunchOrigin(NamedTuple):
    """Where and when a launch began."""

    node: str
    folder: str | None = None  # the name of the lasting working folder
    launched: int = 0  # nanoseconds, by the clock that dates files


class Launch(NamedTuple):
    """One launch of a run on this machine, and the files that make repeating it safe."""

    run: str
    key: str  # of the user's placement, since machines that share a home may each get a part of one run

    @classmethod
    def named(cls, name: str) -> Launch:
        run, _, key = name.rpartition(".")
        return cls(run, key)

    @property
    def name(self) -> str:
        return f"{self.run}.{self.key}"

    @property
    def run_folder(self) -> Path:
        return Path(runs_folder(), self.run)

    def path(self, kind: str) -> Path:
        return Path(own_folder(), "launches", f"{self.name}.{kind}")

    def origin(self) -> LaunchOrigin:
        path = self.path("origin")
        with suppress(FileNotFoundError):
            return LaunchOrigin(**json.loads(path.read_bytes()), launched=path.stat().st_ctime_ns)
        return LaunchOrigin(machine.here().node)

    def opened(self) -> StoredRun | None:
        return StoredRun.open(self.run_folder) if (self.run_folder / layout.MANIFEST).exists() else None

    def placements(self) -> list[Placement]:
        """Its own, without those of other machines that share this home."""
        run, node = self.opened(), self.origin().node
        return [placement for placement in run.placements() if placement.node == node] if run else []

    def is_under_way(self) -> bool:
        """Whether its launcher still runs."""
        return bool(locks.is_held(self.path("log")))

    def is_active(self) -> bool:
        """Whether its job is starting, queued or running."""
        return self.is_under_way() or any(map(_has_live_job, self._recordings()))

    def is_concluding(self) -> bool:
        """Whether a recorder or a container's monitor still lives, as they do for `--on-exit`."""
        monitors = (placement.path.with_suffix(".duty") for placement in self.placements())
        return any(it.is_being_written() for it in self._recordings()) or any(map(locks.is_held, monitors))

    def forget(self) -> None:
        for kind in ("origin", "log", "outcome", "start", "saved"):
            self.path(kind).unlink(missing_ok=True)

    def _recordings(self) -> list[Recording]:
        run = self.opened()
        return run.recordings(of=self.placements()) if run else []


def launches_from(folder: str) -> list[Launch]:
    """Every launch from one of the user's folders that has not been removed, oldest first."""
    found = (Launch.named(path.stem) for path in Path(own_folder(), "launches").glob("*.origin"))
    return sorted((it for it in found if it.origin().folder == folder), key=lambda it: it.origin().launched)


def _has_live_job(recording: Recording) -> bool:
    # A job can outlive its recorder, and its GPUs can pass on before its end is recorded.
    if recording.is_here and (start := recording.first(JobStarted)):
        return procfs.is_alive(start.pid, start.start_ticks)
    return recording.is_running
