"""The pod that runs a job beside its sidecar, the one that only mounts its claim, and their volumes."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from tachograph.cluster.api import Object
from tachograph.common.units import HOUR, size_flag
from tachograph.job.spec import Job, Mount
from tachograph.targets.kubernetes.names import JOB, JOB_LABEL, RANK_ANNOTATION, SIDECAR
from tachograph.targets.protocol import bundle, pod_log

GRACE_SECONDS = 60

_COLLECTING_SECONDS = 600  # the grace of a pod whose outputs are fetched as it ends
_READING_SECONDS = 6 * HOUR  # after which a reader that nobody deleted ends
_READER_GRACE_SECONDS = 1
_MAX_AFFINITY_WEIGHT = 100
_MASTER_PORT = "29500"
# CUDA's images ask NVIDIA's runtime for every GPU of the node.
_NO_GPUS = {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}
_SIDECAR_RESOURCES = {"requests": {"cpu": "50m", "memory": "64Mi"}, "limits": {"cpu": "1", "memory": "512Mi"}}
ROOT = "/tacho"
RECORD_CLAIM = "tacho-claim"


def is_shared(job: Job) -> bool:
    return bool(job.resources.gpu_memory or job.resources.gpu_compute)


def is_collected(job: Job) -> bool:
    """Whether the job's outputs must be fetched from its pod, while that lasts."""
    return bool(job.outputs and not job.kubernetes.record_claim)


def program(role: str) -> list[str]:
    """The command of a pod's `job`, `sidecar` or `exec`. It has no `$`, which Kubernetes would expand."""
    source = Path(__file__).with_name("boot.py").read_text()
    entry = bundle.entry_code(f"pod_{role}", "sys.argv[1], sys.argv[3:]")
    return ["python3", "-I", "-S", "-c", f"{source}\n\nboot(*sys.argv[1:3])\n{entry}", ROOT, role]


def of_job(job: Job, name: str, secrets: list[Object]) -> Object:
    ours, own_mounts = own_volumes(job, secrets)
    volumes, mounts = users_volumes(job)
    # The job's source may be on any volume of files.
    on_disk = {RECORD_CLAIM, *(it["name"] for it in volumes if not it.keys() & {"secret", "emptyDir"})}
    readable = [mount | {"readOnly": True} for mount in mounts if mount["name"] in on_disk]
    sidecar: Object = _helper(job, own_mounts + readable) | {
        "restartPolicy": "Always",
        "command": program("sidecar"),
    }
    sidecar["env"].append(_field(pod_log.ADDRESS_VARIABLE, "status.podIP"))
    needed = [mount for mount in own_mounts if job.outputs or mount["name"] != RECORD_CLAIM]
    main = _container(job, JOB, needed + mounts) | {
        "command": program("job"),
        "args": [word.replace("$", "$$") for word in job.command],
        "env": _variables(job, name) + ([] if job.resources.gpu_count else [_NO_GPUS]),
        "envFrom": [
            {"secretRef": {"name": secret}} for secret in job.kubernetes.secrets if ":" not in secret
        ],
        "resources": _resources(job),
    }
    pod = _pod(job) | {
        # So that the sidecar sees the job end, and can look into it without using its memory.
        "shareProcessNamespace": True,
        "terminationGracePeriodSeconds": _COLLECTING_SECONDS if is_collected(job) else GRACE_SECONDS,
        "initContainers": [sidecar],
        "containers": [_given(main)],
        "volumes": ours + volumes,
    }
    if is_shared(job):
        pod["resourceClaims"] = [{"name": "gpus", "resourceClaimTemplateName": name}]
    if job.nodes > 1:
        apart = {
            "labelSelector": {"matchLabels": {JOB_LABEL: name}},
            "topologyKey": "kubernetes.io/hostname",
        }
        wish = {
            "preferredDuringSchedulingIgnoredDuringExecution": [
                {"weight": _MAX_AFFINITY_WEIGHT, "podAffinityTerm": apart}
            ]
        }
        pod |= {"subdomain": name, "affinity": {"podAntiAffinity": wish}}
    return pod


def of_reader(job: Job, secrets: list[Object]) -> Object:
    volumes, mounts = own_volumes(job, secrets)
    idle = {"command": ["python3", "-I", "-S", "-c", f"import time; time.sleep({_READING_SECONDS:.0f})"]}
    own = {"containers": [_helper(job, mounts) | idle], "volumes": volumes}
    return _pod(job) | own | {"terminationGracePeriodSeconds": _READER_GRACE_SECONDS}


def _pod(job: Job) -> Object:
    asked = job.kubernetes
    security: Object = _given({"fsGroup": asked.fs_group, "runAsUser": asked.run_as_user})
    if asked.run_as_user:
        security |= {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    if asked.fs_group is not None:
        security["fsGroupChangePolicy"] = "OnRootMismatch"
    pod = {
        "restartPolicy": "Never",
        "serviceAccountName": asked.service_account,
        "runtimeClassName": asked.runtime_class,
        "priorityClassName": asked.priority_class_name,
        "nodeSelector": dict(asked.node_selector),
        "tolerations": [dict(toleration) for toleration in asked.tolerations],
        "imagePullSecrets": [{"name": name} for name in asked.image_pull_secrets],
        "securityContext": security,
    }
    return _given(pod)


def _container(job: Job, name: str, mounts: list[Object]) -> Object:
    container = {"name": name, "image": job.image, "terminationMessagePolicy": "FallbackToLogsOnError"}
    unprivileged = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    return (
        container
        | {"volumeMounts": mounts}
        | ({"securityContext": unprivileged} if job.kubernetes.run_as_user else {})
    )


def _helper(job: Job, mounts: list[Object]) -> Object:
    return _container(job, SIDECAR, mounts) | {"env": [_NO_GPUS], "resources": _SIDECAR_RESOURCES}


def _resources(job: Job) -> Object:
    asked = job.resources
    amounts = {
        "memory": asked.memory and size_flag(asked.memory),
        "cpu": asked.cpus and f"{round(asked.cpus * 1000)}m",
        "nvidia.com/gpu": str(asked.gpus) if asked.gpus and not is_shared(job) else None,
    }
    shares = [{"name": "gpus"}] if is_shared(job) else None
    return _given({"requests": _given(amounts), "limits": _given(amounts), "claims": shares})


def _variables(job: Job, name: str) -> list[Object]:
    """The container's variables. The job's own are set by the recorder, and win."""
    values = replace(job, env={}).environment({})
    ranks: list[Object] = []
    if job.nodes > 1:
        shared = {"NNODES": str(job.nodes), "MASTER_ADDR": f"{name}-0.{name}", "MASTER_PORT": _MASTER_PORT}
        values |= (
            shared | {f"PET_{key}": value for key, value in shared.items()} | {"WORLD_SIZE": str(job.nodes)}
        )
        index = f"metadata.annotations['{RANK_ANNOTATION}']"
        ranks = [_field(key, index) for key in ("PET_NODE_RANK", "NODE_RANK", "RANK")]
    return [{"name": key, "value": value} for key, value in values.items()] + ranks


def _given(fields: Object) -> Object:
    return {key: value for key, value in fields.items() if value not in (None, {}, [])}


def _field(variable: str, path: str) -> Object:
    return {"name": variable, "valueFrom": {"fieldRef": {"fieldPath": path}}}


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
