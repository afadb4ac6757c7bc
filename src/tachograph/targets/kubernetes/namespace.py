"""One namespace of one cluster, and the objects that a run has in it."""

from __future__ import annotations

import os
import random
import time
from contextlib import suppress
from pathlib import Path

from kubernetes import config

from tachograph.cluster.api import Api, ApiError, Object
from tachograph.common.errors import TachoError
from tachograph.common.log import warn
from tachograph.targets.base import Unreachable
from tachograph.targets.kubernetes.names import JOB_LABEL

_VANISHING_SECONDS = _CONFLICT_SECONDS = 10
_ANSWER_SECONDS = 30


class Namespace:
    def __init__(self, context: str | None, name: str) -> None:
        """`context` is then that which was used, so that a run is found again after the user has switched."""
        self.name, self.context = name, context
        path = os.environ.get("KUBECONFIG") or str(Path.home() / ".kube" / "config")
        if not context and "KUBERNETES_SERVICE_HOST" in os.environ and not _any_exists(path):
            self.api = Api.from_pod()
            return
        self.api = Api.from_kubeconfig(path, context)
        self.context = context or config.list_kube_config_contexts(path)[1]["name"]  # type: ignore[no-untyped-call]

    @property
    def server(self) -> str:
        return str(self.api.client.configuration.host)

    def path(self, kind: str, version: str = "v1") -> str:
        version = "batch/v1" if kind == "Job" else version
        return f"/api{'s' * ('/' in version)}/{version}/namespaces/{self.name}/{kind.lower()}s"

    def create(self, manifest: Object, owner: Object | None = None) -> Object | None:
        """None if it is there already."""
        if owner:
            reference = {key: owner["metadata"][key] for key in ("name", "uid")}
            owners = [{"apiVersion": "batch/v1", "kind": "Job", **reference}]
            manifest = manifest | {"metadata": manifest["metadata"] | {"ownerReferences": owners}}
        deadline = time.monotonic() + _CONFLICT_SECONDS
        while True:
            try:
                return self.api.create(self.path(manifest["kind"], manifest["apiVersion"]), manifest)
            except ApiError as error:
                if error.status == 409 and str(error).endswith("already exists"):
                    return None
                # A quota answers 409 too, when it is counting someone else's object at that moment.
                if error.status != 409 or time.monotonic() > deadline:
                    raise
            time.sleep(random.uniform(0, 0.2))

    def check_rights(self, needs_exec: bool) -> None:
        """Those whose lack would show only once the job had started. No object has this name."""
        for kind in ("Job", "Pod"):
            query = named("-") | {"resourceVersion": "0"}  # or the server may wait seconds for its cache
            self.api.get(self.path(kind), **query)
            with self.api.stream(self.path(kind), _ANSWER_SECONDS, watch=True, **query):
                pass
        for ask, path in (
            (self.api.get, f"{self.path('Pod')}/-/log"),
            (self.api.delete, f"{self.path('Job')}/-"),
            *[(self.api.get, f"{self.path('Pod')}/-/exec")] * needs_exec,
        ):
            try:
                ask(path)
            except ApiError as error:
                if error.status != 404:
                    raise

    def submit(self, manifests: list[Object]) -> None:
        """The Job, which is listed last, owns the rest. It is held back until they are all there."""
        *owned, job = manifests
        path = f"{self.path('Job')}/{job['metadata']['name']}"
        stored = self.create(job | {"spec": job["spec"] | {"suspend": True}}) or self.api.get(path)
        if any(
            "restartPolicy" not in it for it in stored["spec"]["template"]["spec"].get("initContainers", ())
        ):
            raise TachoError("this cluster has no native sidecars: tacho needs Kubernetes 1.29 or later")
        for manifest in owned:
            self.create(manifest, stored)
        self.api.patch(path, {"spec": {"suspend": False}})

    def job(self, name: str) -> Object | None:
        return next(iter(self.api.get(self.path("Job"), **named(name))["items"]), None)

    def pods(self, job: str) -> list[Object]:
        return list(self.api.get(self.path("Pod"), **of_job(job))["items"])

    def events(self, subject: Object) -> list[Object]:
        """Oldest first. `subject` has the object's `name` or `uid`."""
        selector = ",".join(f"involvedObject.{key}={value}" for key, value in subject.items())
        events = self.api.get(self.path("Event"), fieldSelector=selector)["items"]
        # Times are in whole seconds, so a warning is put after the others of its second.
        return sorted(
            events, key=lambda it: (it.get("lastTimestamp") or it.get("eventTime") or "", it["type"])
        )

    def delete(self, job: str) -> None:
        """The Job stays until what it owns has gone."""
        try:
            self.api.delete(f"{self.path('Job')}/{job}", propagationPolicy="Foreground")
        except ApiError as error:
            if error.status != 404:
                raise

    def discard(self, job: str) -> None:
        self.delete(job)
        self.await_deletion(job)

    def await_deletion(self, job: str) -> None:
        deadline = time.monotonic() + _VANISHING_SECONDS
        with suppress(ApiError):
            while self.job(job):
                if time.monotonic() > deadline:
                    warn(f"the cluster is still deleting the Job {job}, and will finish by itself")
                    return
                time.sleep(0.1)


def named(name: str) -> dict[str, str]:
    return {"fieldSelector": f"metadata.name={name}"}


def of_job(name: str) -> dict[str, str]:
    return {"labelSelector": f"{JOB_LABEL}={name}"}


def may_pass(error: ApiError) -> bool:
    """For what was allowed before. A login can be renewed, and a server that has just started refuses all."""
    return error.is_passing or error.status in (401, 403)


def explained(error: ApiError) -> TachoError:
    if error.is_passing:
        return Unreachable(str(error))
    if error.status == 401:
        return TachoError(f"the cluster does not accept your login ({error}): log in again")
    if error.status == 403 and " cannot " in str(error):
        return TachoError(f"{error}. Ask the cluster's administrator for that right")
    return TachoError(str(error))


def _any_exists(paths: str) -> bool:
    return any(map(os.path.exists, paths.split(os.pathsep)))
