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

_DELETION_SECONDS = _CONFLICT_SECONDS = 10
_ANSWER_SECONDS = 30
_POLL_SECONDS = 0.1
_MAX_CONFLICT_PAUSE_SECONDS = 0.2


class Namespace:
    """The requests that tacho makes in one namespace."""

    def __init__(self, context: str | None, name: str) -> None:
        """Connects.

        `self.context` is the context used, so that a run is found after the user has switched.
        """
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
        root = "apis" if "/" in version else "api"  # only the core group has no name
        return f"/{root}/{version}/namespaces/{self.name}/{kind.lower()}s"

    def create(self, manifest: Object, owner: Object | None = None) -> Object | None:
        """Creates an object and returns it, or None if it is there already."""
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
            time.sleep(random.uniform(0, _MAX_CONFLICT_PAUSE_SECONDS))

    def check_rights(self, needs_exec: bool) -> None:
        """Tries the rights whose lack would show only once the job had started, on an impossible name."""
        for kind in ("Job", "Pod"):
            query = named("-") | {"resourceVersion": "0"}  # or the server may wait seconds for its cache
            self.api.get(self.path(kind), **query)
            with self.api.stream(self.path(kind), _ANSWER_SECONDS, watch=True, **query):
                pass
        trials = [(self.api.get, f"{self.path('Pod')}/-/log"), (self.api.delete, f"{self.path('Job')}/-")]
        if needs_exec:
            trials.append((self.api.get, f"{self.path('Pod')}/-/exec"))
        for ask, path in trials:
            try:
                ask(path)
            except ApiError as error:
                if error.status != 404:
                    raise

    def submit(self, manifests: list[Object]) -> None:
        """Creates a run's objects. The Job, listed last, owns the rest, and is suspended until they exist."""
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
        """The events about an object, oldest first. `subject` has its `name` or `uid`."""
        selector = ",".join(f"involvedObject.{key}={value}" for key, value in subject.items())
        events = self.api.get(self.path("Event"), fieldSelector=selector)["items"]
        # Times are in whole seconds, so a warning is put after the others of its second.
        return sorted(
            events, key=lambda it: (it.get("lastTimestamp") or it.get("eventTime") or "", it["type"])
        )

    def delete(self, job: str) -> None:
        """Starts deleting a Job, which stays until what it owns has gone."""
        try:
            self.api.delete(f"{self.path('Job')}/{job}", propagationPolicy="Foreground")
        except ApiError as error:
            if error.status != 404:
                raise

    def discard(self, job: str) -> None:
        self.delete(job)
        self.await_deletion(job)

    def await_deletion(self, job: str) -> None:
        deadline = time.monotonic() + _DELETION_SECONDS
        with suppress(ApiError):
            while self.job(job):
                if time.monotonic() > deadline:
                    warn(f"the cluster is still deleting the Job {job}, and will finish by itself")
                    return
                time.sleep(_POLL_SECONDS)


def named(name: str) -> dict[str, str]:
    return {"fieldSelector": f"metadata.name={name}"}


def of_job(name: str) -> dict[str, str]:
    return {"labelSelector": f"{JOB_LABEL}={name}"}


def may_be_transient(error: ApiError) -> bool:
    """Whether the failure of a request that was allowed before may be transient.

    A login can be renewed, and a server that has just started refuses everyone.
    """
    return error.is_transient or error.status in (401, 403)


def explained(error: ApiError) -> TachoError:
    if error.is_transient:
        return Unreachable(str(error))
    if error.status == 401:
        return TachoError(f"the cluster does not accept your login ({error}): log in again")
    if error.status == 403 and " cannot " in str(error):
        return TachoError(f"{error}. Ask the cluster's administrator for that right")
    return TachoError(str(error))


def _any_exists(paths: str) -> bool:
    return any(map(os.path.exists, paths.split(os.pathsep)))
