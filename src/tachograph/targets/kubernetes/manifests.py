"""The objects that run a job. The Job is the last of them."""

from __future__ import annotations

import os
from dataclasses import replace

from tachograph.cluster import claims
from tachograph.cluster.api import Object
from tachograph.common.units import DAY
from tachograph.job.spec import Job
from tachograph.targets.kubernetes import payload, pod_spec
from tachograph.targets.kubernetes.names import JOB_LABEL, NAME_ANNOTATION, RUN_ANNOTATION, tag_of
from tachograph.targets.protocol import workdir
from tachograph.targets.protocol.pod_log import PodSettings

_KEPT_SECONDS = 30 * DAY


def folder_name(job: Job, run_id: str) -> str:
    return run_id if job.outputs and job.kubernetes.record_claim else workdir.folder_of(job).name or "root"


def of_job(job: Job, name: str, run_id: str, interval: float) -> list[Object]:
    folder = payload.packed_folder(job)
    settings = _settings(job, name, run_id, interval, folder_name(job, run_id) if folder else None)
    metadata = _metadata(name, job, run_id)
    owned = _secrets(settings, folder, metadata)
    pod = pod_spec.of_job(job, name, owned)
    if pod_spec.is_shared(job):
        asked = job.resources
        assert not isinstance(asked.gpu_memory, str)
        spec = claims.template_spec(asked.gpu_count, asked.gpu_memory, asked.gpu_compute)
        spec["metadata"] = {"annotations": metadata["annotations"]}
        owned.append(_object(claims.RESOURCE_API, "ResourceClaimTemplate", metadata, spec=spec))
    if job.nodes > 1:
        spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {JOB_LABEL: name}}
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
    template = _template(metadata, pod_spec.of_reader(job, secrets))
    spec = {"backoffLimit": 0, "ttlSecondsAfterFinished": 0, "template": template}
    return [*secrets, _object("batch/v1", "Job", metadata, spec=spec)]


def _settings(job: Job, name: str, run_id: str, interval: float, folder: str | None) -> PodSettings:
    there = replace(job, target=(), workdir=None).as_json()
    del there["command"]
    grant = claims.GRANT_VARIABLE if pod_spec.is_shared(job) else None
    return PodSettings(there, run_id, interval, name, tag_of(name), os.urandom(16).hex(), folder, grant)


def _metadata(name: str, job: Job, run_id: str) -> Object:
    annotations = {NAME_ANNOTATION: job.name, RUN_ANNOTATION: run_id}
    return {
        "name": name,
        "labels": {"app.kubernetes.io/managed-by": claims.PREFIX},
        "annotations": annotations,
    }


def _object(version: str, kind: str, metadata: Object, **content: object) -> Object:
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **content}


def _secrets(settings: PodSettings, folder: bytes, metadata: Object) -> list[Object]:
    return [
        _object("v1", "Secret", metadata | {"name": f"{settings.name}-{ending}"}, immutable=True, **content)
        for ending, content in payload.contents(settings, folder).items()
    ]


def _template(metadata: Object, pod: Object) -> Object:
    annotations = metadata["annotations"] | {
        "kubectl.kubernetes.io/default-container": pod["containers"][0]["name"]
    }
    return {"metadata": {"labels": metadata["labels"], "annotations": annotations}, "spec": pod}
