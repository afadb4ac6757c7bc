"""The Container Device Interface: files that tell the container runtime what to add to a container."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import yaml

from tachograph.cluster.api import Object
from tachograph.cluster.claims import DRIVER, GRANT_VARIABLE
from tachograph.gpus import visible
from tachograph.gpus.grant import Grant
from tachograph.gpus.variables import variables

NVIDIA_KIND = "nvidia.com/gpu"
SHARE_KIND = f"{DRIVER}/share"
REMEDY = "run `nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml` on the node"
# The GPU Operator's own specification has no device for each GPU, and its driver is in a container.
OPERATOR_REMEDY = "Under the GPU Operator, add `--driver-root=/run/nvidia/driver` if it runs the driver"

_MAX_CACHED_SPECS = 256


class CdiSpecs:
    """The node's CDI files.

    NVIDIA's give a container its GPU and driver files, and ours each claim's limits.
    """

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
    """Writes JSON atomically, so that no reader, and no later start, finds half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{DRIVER}.draft")
    draft.write_text(json.dumps(content))
    draft.replace(path)


@lru_cache(maxsize=_MAX_CACHED_SPECS)
def _nvidia_devices(path: Path, version: tuple[int, int]) -> frozenset[str]:
    with suppress(yaml.YAMLError, ValueError, KeyError, TypeError):  # the runtime ignores such a file too
        spec = yaml.safe_load(path.read_bytes())
        if spec["kind"] == NVIDIA_KIND:
            return frozenset(device["name"] for device in spec["devices"])
    return frozenset()


def container_edits(grant: Grant, pods: list[Object]) -> Object:
    """What a claim adds to a container, so that its frameworks keep to the share.

    CDI overrides a container's own variables, so those that the pods set are extended or left alone.
    """
    users = [
        container
        for pod in pods
        for container in (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"])
        if container.get("resources", {}).get("claims")
    ]
    settings = [setting for container in users for setting in container.get("env", ())]
    own = {setting["name"]: setting.get("value", "") for setting in settings}
    # A container has only its claim's GPUs, unless it is privileged.
    sees_all = any((container.get("securityContext") or {}).get("privileged") for container in users)
    added = variables(grant, own, None if sees_all else range(len(grant.gpus)))
    for setting in settings:
        is_known = len(users) == 1 and "valueFrom" not in setting and "$(" not in setting.get("value", "")
        if not is_known or setting["name"] == visible.VARIABLE:
            added.pop(setting["name"], None)
    if not all(map(_uses_one_whole_claim, users)):
        added.pop(visible.VARIABLE, None)  # the list would not match the devices that the container has
    added[GRANT_VARIABLE] = json.dumps(grant.as_json())
    edits: Object = {"env": [f"{name}={value}" for name, value in added.items()]}
    if pipe := grant.mps_pipe:
        edits["mounts"] = [{"hostPath": pipe, "containerPath": pipe, "options": ["bind", "nosuid", "nodev"]}]
    return edits


def _uses_one_whole_claim(container: Object) -> bool:
    first, *others = container["resources"]["claims"]
    return not others and "request" not in first
