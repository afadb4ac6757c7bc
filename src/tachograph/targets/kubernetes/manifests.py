"""The objects that run a job. The Job is the last of them."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path

from tachograph.cluster import claims
from tachograph.cluster.api import Object
from tachograph.job.spec import Job
from tachograph.targets import pod_log, workdir
from tachograph.targets.kubernetes import payload
from tachograph.targets.kubernetes.volumes import RECORD_CLAIM, ROOT, own_volumes, users_volumes
from tachograph.targets.pod_log import Settings
from tachograph.units import DAY, size_flag

JOB, SIDECAR = "job", "tacho"  # the containers
NAME_ANNOTATION, RUN_ANNOTATION = "tachograph.dev/name", "tachograph.dev/run"
GRACE_SECONDS = 60

_COLLECTING_SECONDS = 600
_KEPT_SECONDS = 30 * DAY
_MASTER_PORT = "29500"
_JOB_LABEL = "batch.kubernetes.io/job-name"
# CUDA's images ask NVIDIA's runtime for every GPU of the node.
_NO_GPUS = {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}
_SIDECAR_RESOURCES = {"requests": {"cpu": "50m", "memory": "64Mi"}, "limits": {"cpu": "1", "memory": "512Mi"}}


def new_name(job_name: str) -> str:
    """Short enough for a pod's host name."""
    slug = re.sub("[^a-z0-9]+", "-", job_name.lower())[:30].strip("-")
    return "-".join(filter(None, ("tacho", slug, os.urandom(4).hex())))


def tag_of(name: str) -> str:
    return name.rpartition("-")[2]


def folder_name(job: Job, run_id: str) -> str:
    return run_id if job.outputs and job.kubernetes.record_claim else workdir.folder_of(job).name or "root"


def is_shared(job: Job) -> bool:
    return bool(job.resources.gpu_memory or job.resources.gpu_compute)


def is_collected(job: Job) -> bool:
    """Its outputs must be fetched from the pod, while that lasts."""
    return bool(job.outputs and not job.kubernetes.record_claim)


def program(role: str) -> list[str]:
    """With no `$`, which Kubernetes would expand."""
    source = Path(__file__).with_name("boot.py").read_text()
    return ["python3", "-I", "-S", "-c", f"{source}\n\nboot(*sys.argv[1:3])\n", ROOT, role]


def of_job(job: Job, name: str, run_id: str, interval: float) -> list[Object]:
    folder = payload.packed_folder(job)
    settings = _settings(job, name, run_id, interval, folder_name(job, run_id) if folder else None)
    metadata = _metadata(name, job, run_id)
    owned = _secrets(settings, folder, metadata)
    pod = _job_pod(job, name, owned)
    if is_shared(job):
        asked = job.resources
        assert not isinstance(asked.gpu_memory, str)
        spec = claims.template_spec(asked.gpu_count, asked.gpu_memory, asked.gpu_compute)
        spec["metadata"] = {"annotations": metadata["annotations"]}
        owned.append(_object(claims.RESOURCE_API, "ResourceClaimTemplate", metadata, spec=spec))
    if job.nodes > 1:
        spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {_JOB_LABEL: name}}
        owned.append(_object("v1", "Service", metadata, spec=spec))
    disruption = {"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget"}]}
    spec = {
        "completionMode": "Indexed",
        "completions": job.nodes,
        "parallelism": job.nodes,
        # By index, or the first failure would delete the other pods, and their records with them.
        "backoffLimitPerIndex": 0,
        # An evicted pod is deleted. This has the Job remember it.
        "podFailurePolicy": {"rules": [disruption]},
        "ttlSecondsAfterFinished": _KEPT_SECONDS,
        "template": _template(metadata, pod),
    }
    return [*owned, _object("batch/v1", "Job", metadata, spec=spec)]


def of_reader(job: Job, name: str, run_id: str) -> list[Object]:
    """An idle pod, through which the claim of a job that has ended is read."""
    metadata = _metadata(name, job, run_id)
    secrets = _secrets(_settings(job, name, run_id, 1, None), b"", metadata)
    volumes, mounts = own_volumes(job, secrets)
    idle = {"command": ["python3", "-I", "-S", "-c", f"import time; time.sleep({DAY // 4})"]}
    pod = _pod(job) | {"containers": [_helper(job, mounts) | idle], "volumes": volumes}
    template = _template(metadata, pod | {"terminationGracePeriodSeconds": 1})
    spec = {"backoffLimit": 0, "ttlSecondsAfterFinished": 0, "template": template}
    return [*secrets, _object("batch/v1", "Job", metadata, spec=spec)]


def _settings(job: Job, name: str, run_id: str, interval: float, folder: str | None) -> Settings:
    there = replace(job, target=(), workdir=None).as_json()
    del there["command"]
    grant = claims.GRANT_VARIABLE if is_shared(job) else None
    return Settings(there, run_id, interval, name, tag_of(name), os.urandom(16).hex(), folder, grant)


def _metadata(name: str, job: Job, run_id: str) -> Object:
    annotations = {NAME_ANNOTATION: job.name, RUN_ANNOTATION: run_id}
    return {
        "name": name,
        "labels": {"app.kubernetes.io/managed-by": "tachograph"},
        "annotations": annotations,
    }


def _object(version: str, kind: str, metadata: Object, **content: object) -> Object:
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **content}


def _secrets(settings: Settings, folder: bytes, metadata: Object) -> list[Object]:
    return [
        _object("v1", "Secret", metadata | {"name": f"{settings.name}-{ending}"}, immutable=True, **content)
        for ending, content in payload.contents(settings, folder).items()
    ]


def _template(metadata: Object, pod: Object) -> Object:
    annotations = metadata["annotations"] | {
        "kubectl.kubernetes.io/default-container": pod["containers"][0]["name"]
    }
    return {"metadata": {"labels": metadata["labels"], "annotations": annotations}, "spec": _given(pod)}


def _given(fields: Object) -> Object:
    return {key: value for key, value in fields.items() if value not in (None, {}, [])}


def _pod(job: Job) -> Object:
    asked = job.kubernetes
    security: Object = _given({"fsGroup": asked.fs_group, "runAsUser": asked.run_as_user})
    if asked.run_as_user:
        security |= {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    if asked.fs_group is not None:
        security["fsGroupChangePolicy"] = "OnRootMismatch"
    return {
        "restartPolicy": "Never",
        "serviceAccountName": asked.service_account,
        "runtimeClassName": asked.runtime_class,
        "nodeSelector": dict(asked.node_selector),
        "tolerations": [dict(toleration) for toleration in asked.tolerations],
        "imagePullSecrets": [{"name": name} for name in asked.image_pull_secrets],
        "securityContext": security,
    }


def _job_pod(job: Job, name: str, secrets: list[Object]) -> Object:
    ours, own_mounts = own_volumes(job, secrets)
    volumes, mounts = users_volumes(job)
    address = _field(pod_log.ADDRESS_VARIABLE, "status.podIP")
    # The job's source may be on any volume of files.
    on_disk = {volume["name"] for volume in volumes if not volume.keys() & {"secret", "emptyDir"}} | {
        RECORD_CLAIM
    }
    readable = [mount | {"readOnly": True} for mount in mounts if mount["name"] in on_disk]
    sidecar: Object = _helper(job, own_mounts + readable) | {
        "restartPolicy": "Always",
        "command": program("courier"),
    }
    sidecar["env"] += [address]
    needed = [mount for mount in own_mounts if job.outputs or mount["name"] != RECORD_CLAIM]
    main = _container(job, JOB, needed + mounts) | {
        "command": program("job"),
        "args": [word.replace("$", "$$") for word in job.command],
        "env": _variables(job, name) + [_NO_GPUS] * (not job.resources.gpu_count),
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
            "labelSelector": {"matchLabels": {_JOB_LABEL: name}},
            "topologyKey": "kubernetes.io/hostname",
        }
        wish = {
            "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": apart}]
        }
        pod |= {"subdomain": name, "affinity": {"podAntiAffinity": wish}}
    return pod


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
    """The job's own are set by the recorder, and win."""
    values = replace(job, env={}).environment({})
    ranks: list[Object] = []
    if job.nodes > 1:
        shared = {"NNODES": str(job.nodes), "MASTER_ADDR": f"{name}-0.{name}", "MASTER_PORT": _MASTER_PORT}
        values |= (
            shared | {f"PET_{key}": value for key, value in shared.items()} | {"WORLD_SIZE": str(job.nodes)}
        )
        index = "metadata.annotations['batch.kubernetes.io/job-completion-index']"
        ranks = [_field(key, index) for key in ("PET_NODE_RANK", "NODE_RANK", "RANK")]
    return [{"name": key, "value": value} for key, value in values.items()] + ranks


def _field(variable: str, path: str) -> Object:
    return {"name": variable, "valueFrom": {"fieldRef": {"fieldPath": path}}}
