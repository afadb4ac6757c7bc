"""A pod's volumes, each with its mounts."""

from __future__ import annotations

from tachograph.cluster.api import Object
from tachograph.common.units import size_flag
from tachograph.job.spec import Job, Mount
from tachograph.targets.protocol import pod_log

ROOT = "/tacho"
RECORD_CLAIM = "tacho-claim"


def own_volumes(job: Job, secrets: list[Object]) -> tuple[list[Object], list[Object]]:
    sources = [{"secret": {"name": secret["metadata"]["name"]}} for secret in secrets]
    found: dict[str, tuple[Mount, Object]] = {
        "tacho": (Mount("", ROOT, False), {"emptyDir": {}}),
        "tacho-sent": (Mount("", f"{ROOT}/{pod_log.SENT}", True), {"projected": {"sources": sources}}),
    }
    if claim := job.kubernetes.record_claim:
        found[RECORD_CLAIM] = Mount("", f"{ROOT}/{pod_log.CLAIM}", False), _claim(claim)
    volumes = [{"name": name, **source} for name, (_, source) in found.items()]
    return volumes, [_mount(name, mount) for name, (mount, _) in found.items()]


def users_volumes(job: Job) -> tuple[list[Object], list[Object]]:
    asked = job.kubernetes
    found = [(mount, {"hostPath": {"path": mount.source}}) for mount in map(Mount.parse, job.mounts)]
    found += [(mount, _claim(mount.source)) for mount in map(Mount.parse, asked.volumes)]
    files = [Mount.parse(f"{secret}:ro") for secret in asked.secrets if ":" in secret]
    found += [(mount, {"secret": {"secretName": mount.source}}) for mount in files]
    if job.resources.shm:
        memory = {"emptyDir": {"medium": "Memory", "sizeLimit": size_flag(job.resources.shm)}}
        found.append((Mount("", "/dev/shm", False), memory))
    volumes: list[Object] = []
    mounts = []
    for mount, source in found:
        # Kubelet never starts a pod that lists one claim twice.
        name = RECORD_CLAIM if source == _claim(asked.record_claim) else None
        name = name or next((it["name"] for it in volumes if it == {"name": it["name"], **source}), None)
        if name is None:
            volumes.append({"name": (name := f"volume-{len(volumes)}"), **source})
        mounts.append(_mount(name, mount))
    return volumes, mounts


def _claim(name: str | None) -> Object:
    return {"persistentVolumeClaim": {"claimName": name}}


def _mount(name: str, mount: Mount) -> Object:
    return {"name": name, "mountPath": mount.destination} | ({"readOnly": True} if mount.is_read_only else {})
