"""Where a run was sent, kept with the run so that later commands can reach it."""

from __future__ import annotations

import os
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tachograph.common.errors import TachoError
from tachograph.record import layout, machine, schema
from tachograph.record.home import make_folder

_REFUSAL = "refusal.json"  # in the recorder's folder of a launch that failed, and so has no placement


@dataclass
class Placement:
    """One target that a run was sent to."""

    run_folder: Path
    target: str
    state: dict[str, Any] = field(default_factory=dict)  # the target's own
    is_complete: bool = False  # the job has ended, and all its record is here
    node: str | None = None  # whose `local` or `docker` it is, since machines may share a store

    @classmethod
    def new(cls, run_folder: Path, target: str) -> Placement:
        return cls(run_folder, target, node=None if "://" in target else machine.here().node)

    @property
    def is_another_nodes(self) -> bool:
        return self.node not in (None, machine.here().node)

    @property
    def run_id(self) -> str:
        return self.run_folder.name

    @property
    def key(self) -> str:
        """Tells apart the placements of one run."""
        where = f"{self.target}@{self.node}" if self.node else self.target
        return f"{zlib.crc32(os.fsencode(where)):08x}"

    @property
    def path(self) -> Path:
        return self.run_folder / layout.TARGETS / f"{self.key}.json"

    def recorder_folders(self) -> list[Path]:
        """Its recorders' folders: the one that `state["recorder"]` names, or the copies from its target."""
        recorders = self.run_folder / layout.RECORDERS
        if "recorder" in self.state:
            return [folder for folder in recorders.glob("*") if folder.name == self.state["recorder"]]
        return [
            path.parent for path in recorders.glob(f"*/{layout.MIRROR}") if _target_in(path) == self.target
        ]

    def forget(self) -> None:
        """Takes back a launch that started nothing. What it recorded still names the target."""
        for folder in self.recorder_folders():
            with suppress(OSError):
                layout.write_json(str(folder / _REFUSAL), {"target": self.target, "is_running": False})
        self.path.unlink(missing_ok=True)

    def save(self) -> None:
        os.makedirs(self.run_folder, 0o700, exist_ok=True)
        make_folder(self.path.parent)
        content = {name: getattr(self, name) for name in ("target", "state", "is_complete", "node")}
        layout.write_json(str(self.path), content)


def placements_in(run_folder: Path) -> list[Placement]:
    return [_read(run_folder, path) for path in sorted(run_folder.glob(f"{layout.TARGETS}/*.json"))]


def targets_in(run_folder: Path) -> list[str]:
    """The targets that a run is on, or else those on which it failed to start."""
    targets = {placement.target for placement in placements_in(run_folder)}
    for name in (layout.MIRROR, _REFUSAL):  # release 0.1.0 has only the first
        targets = targets or set(
            filter(None, map(_target_in, run_folder.glob(f"{layout.RECORDERS}/*/{name}")))
        )
    return sorted(targets)


def _target_in(path: Path) -> str | None:
    return (schema.parse(path.read_bytes(), schema.is_mirror) or {}).get("target")


def _read(run_folder: Path, path: Path) -> Placement:
    content = schema.parse(path.read_bytes(), schema.is_placement)
    if content is None:
        raise TachoError(f"{path} is damaged: delete it to read the part of the run that is here")
    return Placement(
        run_folder, content["target"], content["state"], content["is_complete"], content.get("node")
    )
