"""The Container Device Interface: files that tell the container runtime what to add to a container."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import yaml

from tachograph.cluster.api import Object
from tachograph.cluster.claims import DRIVER

NVIDIA_KIND = "nvidia.com/gpu"
SHARE_KIND = f"{DRIVER}/share"
REMEDY = "run `nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml` on the node"


class Specs:
    """NVIDIA's specification gives a container its GPU and driver files. Ours add each claim's limits."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = folders

    def nvidia_devices(self) -> set[str]:
        names: set[str] = set()
        for path in (path for folder in self._folders for path in folder.glob("*")):
            if path.suffix in (".yaml", ".json") and not path.name.startswith(DRIVER):
                with suppress(OSError):
                    status = path.stat()
                    names |= _nvidia_devices(path, (status.st_mtime_ns, status.st_size))
        return names

    def write(self, uid: str, names: list[str], edits: Object) -> None:
        devices = [{"name": name, "containerEdits": edits} for name in names]
        write_whole(self._path(uid), {"cdiVersion": "0.5.0", "kind": SHARE_KIND, "devices": devices})

    def remove(self, uid: str) -> None:
        self._path(uid).unlink(missing_ok=True)

    def uids(self) -> set[str]:
        return {path.stem.removeprefix(f"{DRIVER}-") for path in self._folders[-1].glob(f"{DRIVER}-*.json")}

    def _path(self, uid: str) -> Path:
        return self._folders[-1] / f"{DRIVER}-{uid}.json"


def write_whole(path: Path, content: Object) -> None:
    """So that no reader, and no later start, finds half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{DRIVER}.draft")
    draft.write_text(json.dumps(content))
    draft.replace(path)


@lru_cache(maxsize=256)
def _nvidia_devices(path: Path, version: tuple[int, int]) -> frozenset[str]:
    with suppress(yaml.YAMLError, ValueError, KeyError, TypeError):  # the runtime ignores such a file too
        spec = yaml.safe_load(path.read_bytes())
        if spec["kind"] == NVIDIA_KIND:
            return frozenset(device["name"] for device in spec["devices"])
    return frozenset()
