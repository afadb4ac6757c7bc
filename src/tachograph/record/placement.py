"""Where a run was sent, kept with the run so that later commands can reach it."""

from __future__ import annotations

import os
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tachograph.errors import TachoError
from tachograph.record import layout, shapes


@dataclass
class Placement:
    run_folder: Path
    target: str
    state: dict[str, Any] = field(default_factory=dict)  # the target's own
    is_complete: bool = False  # the job has ended, and all its record is here

    @property
    def run_id(self) -> str:
        return self.run_folder.name

    @property
    def key(self) -> str:
        """Tells apart the targets of one run."""
        return f"{zlib.crc32(self.target.encode()):08x}"

    @property
    def path(self) -> Path:
        return self.run_folder / layout.TARGETS / f"{self.key}.json"

    def save(self) -> None:
        os.makedirs(self.path.parent, 0o700, exist_ok=True)
        content = {"target": self.target, "state": self.state, "is_complete": self.is_complete}
        layout.write_json(str(self.path), content)


def placements_in(run_folder: Path) -> list[Placement]:
    return [_read(run_folder, path) for path in sorted(run_folder.glob(f"{layout.TARGETS}/*.json"))]


def _read(run_folder: Path, path: Path) -> Placement:
    content = shapes.parse(path.read_bytes(), shapes.is_placement)
    if content is None:
        raise TachoError(f"{path} is damaged: delete it to read the part of the run that is here")
    return Placement(run_folder, content["target"], content["state"], content["is_complete"])
