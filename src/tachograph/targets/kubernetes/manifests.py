"""The objects that run a job, of which the Job is the last.

What travels with it is all in Secrets, since variables and files may well hold some.
"""

from __future__ import annotations

import base64
import gzip
import io
import json
import os
import re
from dataclasses import replace
from typing import Any

import yaml

from tachograph.cluster import claims
from tachograph.cluster.api import Object
from tachograph.common.errors import TachoError
from tachograph.common.units import DAY, KIB, MIB, format_size
from tachograph.job.spec import Job
from tachograph.targets.kubernetes import pod_spec
from tachograph.targets.kubernetes.names import JOB_LABEL, NAME_ANNOTATION, RUN_ANNOTATION, tag_of
from tachograph.targets.protocol import bundle, pod_log, transfer, workdir
from tachograph.targets.protocol.pod_log import PodSettings
from tachograph.targets.protocol.wire import Wire

_KEPT_SECONDS = 30 * DAY  # an ended Job, whose log may hold the only record
_MAX_FOLDER_BYTES = 10 * MIB
_PART_BYTES = 1000 * KIB  # an object holds 1 MiB
_APPLIED_PART_BYTES = 160 * KIB  # `kubectl apply` copies an object into an annotation, which holds 256 KiB
_COMPRESSION_LEVEL = 6


def folder_name(job: Job, run_id: str) -> str:
    return run_id if job.outputs and job.kubernetes.record_claim else workdir.folder_of(job).name or "root"


def of_job(job: Job, name: str, run_id: str, interval: float, is_to_apply: bool = False) -> list[Object]:
    folder = _packed_folder(job)
    settings = _settings(job, name, run_id, interval, folder_name(job, run_id) if folder else None)
    metadata = _metadata(name, job, run_id)
    owned = _secrets(settings, folder, metadata, _APPLIED_PART_BYTES if is_to_apply else _PART_BYTES)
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
    job = replace(job, kubernetes=replace(job.kubernetes, labels={}, annotations={}))  # or it would be queued
    metadata = _metadata(name, job, run_id)
    secrets = _secrets(_settings(job, name, run_id, 1, None), b"", metadata)
    template = _template(metadata, pod_spec.of_reader(job, secrets))
    spec = {"backoffLimit": 0, "ttlSecondsAfterFinished": 0, "template": template}
    return [*secrets, _object("batch/v1", "Job", metadata, spec=spec)]


def _settings(job: Job, name: str, run_id: str, interval: float, folder: str | None) -> PodSettings:
    there = replace(job, target=(), workdir=None, on_finding=None).as_json()
    del there["command"]
    grant = claims.GRANT_VARIABLE if pod_spec.is_shared(job) else None
    return PodSettings(there, run_id, interval, name, tag_of(name), os.urandom(16).hex(), folder, grant)


def _metadata(name: str, job: Job, run_id: str) -> Object:
    annotations = {**job.kubernetes.annotations, NAME_ANNOTATION: job.name, RUN_ANNOTATION: run_id}
    return {
        "name": name,
        "labels": {**job.kubernetes.labels, "app.kubernetes.io/managed-by": claims.PREFIX},
        "annotations": annotations,
    }


def _object(version: str, kind: str, metadata: Object, **content: object) -> Object:
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **content}


def _secrets(
    settings: PodSettings, folder: bytes, metadata: Object, part_bytes: int = _PART_BYTES
) -> list[Object]:
    return [
        _object("v1", "Secret", metadata | {"name": f"{settings.name}-{ending}"}, immutable=True, **content)
        for ending, content in _secret_contents(settings, folder, part_bytes).items()
    ]


def _template(metadata: Object, pod: Object) -> Object:
    annotations = metadata["annotations"] | {
        "kubectl.kubernetes.io/default-container": pod["containers"][0]["name"]
    }
    return {"metadata": {"labels": metadata["labels"], "annotations": annotations}, "spec": pod}


def _packed_folder(job: Job) -> bytes:
    """The working folder, compressed. It is empty if there is nothing to send."""
    files = workdir.files_to_send(job, _MAX_FOLDER_BYTES)
    if not files and not job.outputs:
        return b""
    content = io.BytesIO()
    Wire(content, content).send_all(transfer.contents(workdir.folder_of(job), files))
    return gzip.compress(content.getvalue(), _COMPRESSION_LEVEL, mtime=0)


def _secret_contents(settings: PodSettings, folder: bytes, part_bytes: int) -> dict[str, Object]:
    """Each Secret's content, by the ending of its name."""
    text = json.dumps(settings._asdict(), indent=1)
    if len(text) > _PART_BYTES:
        raise TachoError(
            f"the job's variables and setup exceed {format_size(_PART_BYTES)}: put them in files"
        )
    found: dict[str, Object] = {}
    for file, data in (("bundle.zip", bundle.archive()), (pod_log.FOLDER_FILE, folder)):
        for number, start in enumerate(range(0, len(data), part_bytes)):
            part = base64.b64encode(data[start : start + part_bytes]).decode()
            found[f"{file.partition('.')[0]}-{number}"] = {"data": {f"{file}.{number:03}": part}}
    return found | {"job": {"stringData": {pod_log.SETTINGS_FILE: text}}}


def as_yaml(objects: list[Object], namespace: str) -> str:
    """The objects as YAML, for people and for `kubectl apply`."""
    placed = [one | {"metadata": one["metadata"] | {"namespace": namespace}} for one in objects]
    return str(yaml.dump_all(placed, Dumper=_Readable, sort_keys=False)).rstrip()


class _Readable(yaml.SafeDumper):  # type: ignore[misc]
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_str(self, text: str) -> Any:
        # Kubernetes reads YAML 1.1 its own way: bare, `y` is true and `1e3` is a number.
        is_word = re.fullmatch(r"[A-Za-z/][\w./-]+", text)
        return self.represent_scalar(
            "tag:yaml.org,2002:str", text, "|" if "\n" in text else None if is_word else '"'
        )


_Readable.add_representer(str, _Readable.represent_str)
