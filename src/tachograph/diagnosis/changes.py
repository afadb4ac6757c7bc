"""What a run was run with, and what differs in that between two."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any

from tachograph.diagnosis.verdict import Provenance
from tachograph.gpus.state import user_name
from tachograph.record import provenance
from tachograph.record.events import GpuFound, PodPlaced
from tachograph.record.frames import is_well_known
from tachograph.record.run import Recording, StoredRun

_SHORT_COMMIT = 9
# tacho or a scheduler sets these anew for each run, so they tell nothing.
_OF_THE_MOMENT = "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_MPS_PIPE_DIRECTORY"


@dataclass(frozen=True)
class Change:
    """One difference. A value is None where that run did not have the thing."""

    kind: str  # "commit", "command", "python", "package", "env", "driver", "machine" or "workdir"
    name: str
    before: str | None
    after: str | None

    @property
    def text(self) -> str:
        if self.before is None or self.after is None:
            return (
                f"{self.name} {self.after} was added"
                if self.after is not None
                else f"{self.name} was removed"
            )
        return f"{self.name} {self.before} → {self.after}"


def provenance_of(run: StoredRun, recording: Recording) -> Provenance:
    stored = provenance.read(recording.folder, run.folder)
    models = sorted({it.name for it in recording.events_of(GpuFound) if it.name})
    cores, placed = recording.metadata["cpus_available"], recording.first(PodPlaced)
    machine = {
        "node": placed.node if placed else recording.place.node,
        "cores": cores and str(cores),
        "gpu": ", ".join(models) or None,
    }
    ids: dict[str, Any] = {"pod": placed.pod} if placed else {}
    if slurm := recording.slurm:
        ids |= {f"slurm_{name}": getattr(slurm, name) for name in ("job", "step", "array_job", "array_task")}
    scheduler = (stored.get("scheduler") or {}) | {
        name: str(it) for name, it in ids.items() if it is not None
    }
    stored |= {
        "command": provenance.without_secrets(recording.metadata["command"]),
        "machine": machine | (stored.get("machine") or {}),
        "scheduler": scheduler or None,
    }
    if run.is_foreign:  # its record could name anyone
        with suppress(OSError):
            stored["user"] = user_name(run.folder.lstat().st_uid)
    return Provenance(**{it.name: stored.get(it.name) for it in fields(Provenance)})


def between(old: Provenance, new: Provenance) -> list[Change]:
    """The likeliest to matter first. What either run does not show is no change."""
    commits, commands = map(_commit, (old, new)), (it.command and shlex.join(it.command) for it in (old, new))
    packages = sorted(
        _by_name("package", old.packages, new.packages), key=lambda it: not is_well_known(it.name)
    )
    machines = (it for it in _by_name("machine", old.machine, new.machine) if it.before and it.after)
    return [
        *_single("commit", *commits),
        *_single("command", *(it or None for it in commands)),
        *_single("python", old.python, new.python),
        *packages,
        *(it for it in _by_name("env", old.env, new.env) if it.name not in _OF_THE_MOMENT),
        *_single("driver", old.driver, new.driver),
        *machines,
        *_single("workdir", old.workdir, new.workdir),
    ]


def _commit(found: Provenance) -> str | None:
    return found.commit and found.commit[:_SHORT_COMMIT] + (" with edits" if found.dirty else "")


def _single(kind: str, before: str | None, after: str | None) -> Iterator[Change]:
    if before is not None and after is not None and before != after:
        yield Change(kind, kind, before, after)


def _by_name(
    kind: str, old: Mapping[str, str | None] | None, new: Mapping[str, str | None] | None
) -> Iterator[Change]:
    if old is not None and new is not None:
        for name in sorted(old.keys() | new.keys()):
            if old.get(name) != new.get(name):
                yield Change(kind, name, old.get(name), new.get(name))
