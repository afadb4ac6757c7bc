"""k8s://[CONTEXT]/NAMESPACE"""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from tachograph.common.errors import TachoError
from tachograph.common.extras import require
from tachograph.common.log import warn
from tachograph.job.spec import Job
from tachograph.record.placement import Placement
from tachograph.targets.base import NotStarted, Options, RemoteRequest, Target, Unreachable
from tachograph.targets.protocol import pod_log, workdir

require("kubernetes", "kubernetes", "yaml")

from tachograph.cluster.api import ApiError  # noqa: E402
from tachograph.cluster.support import check_sharing  # noqa: E402
from tachograph.targets.kubernetes import gpus, manifests, pod_spec, validation  # noqa: E402
from tachograph.targets.kubernetes.names import new_name  # noqa: E402
from tachograph.targets.kubernetes.namespace import Namespace, explained  # noqa: E402
from tachograph.targets.kubernetes.sent_run import SentRun  # noqa: E402
from tachograph.targets.kubernetes.termination import Termination  # noqa: E402
from tachograph.targets.kubernetes.waiting import await_start  # noqa: E402


class KubernetesTarget(Target):
    """One namespace, in which each run is a Job."""

    runs_on_exit = False  # no pod has the whole verdict

    def __init__(self, url: str) -> None:
        super().__init__(url)
        # A context's name may have slashes in it.
        found = re.fullmatch(r"k8s://(.*)/([a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?)", url)
        if not found:
            raise TachoError(
                f"{url!r} is not a Kubernetes target: write k8s://CONTEXT/NAMESPACE, "
                "or k8s:///NAMESPACE for the current context"
            )
        self._context, self._namespace = found[1] or None, found[2]
        self._runs: dict[str, SentRun] = {}

    def check(self, job: Job, options: Options) -> None:
        validation.check(job, options)

    def describe(self, job: Job, options: Options) -> str:
        assert job.name and options.run_id
        objects = manifests.of_job(
            job, new_name(job.name), options.run_id, options.interval, is_to_apply=True
        )
        return manifests.as_yaml(objects, self._namespace)

    def launch(self, job: Job, options: Options, placement: Placement) -> None:
        assert job.name
        if placement.state.get("is_submitted") or placement.is_complete:
            return
        with _explaining():
            namespace = self._namespace_of(placement)
            name = placement.state.get("name") or new_name(job.name)
            objects = manifests.of_job(job, name, placement.run_id, options.interval)
            if pod_spec.is_collected(job):
                warn(
                    "with no kubernetes.recordClaim, the outputs are lost unless tacho is attached at the end"
                )
            for warning in check_sharing(namespace.api, namespace.name) if pod_spec.is_shared(job) else ():
                warn(warning)
            namespace.check_rights(needs_exec=pod_spec.is_collected(job))
            if not placement.state:
                placement.state |= _state(job, options, name, namespace)
                placement.save()
        run = self._runs[name] = SentRun(namespace, placement)
        try:
            with _explaining():
                namespace.submit(objects)
                placement.state["is_submitted"] = True
                placement.save()
                await_start(run.tracker, options)
        except Unreachable:
            raise
        except TachoError as error:
            self._clear_up(namespace, run, str(error))
            raise (type(error) if isinstance(error, NotStarted) else NotStarted)(str(error)) from None

    def _clear_up(self, namespace: Namespace, run: SentRun, reason: str) -> None:
        """Deletes the Job of a failed launch. The run stays open unless the Job is known to be going."""
        run.tracker.close()
        try:
            namespace.delete(run.tracker.name)
        except ApiError as error:
            raise TachoError(
                f"{reason.removesuffix('.')}. Its Job could not be deleted, and may yet start: "
                f"{explained(error)}. Withdraw it with `tacho stop {run.placement.run_id}`"
            ) from None
        for copy in run.tracker.open_copies:
            copy.end(Termination(not_started=reason))
        namespace.await_deletion(run.tracker.name)

    def pull(self, placement: Placement, wait_seconds: float = 0) -> bool:
        with _explaining():
            return self._run(placement).pull(wait_seconds)

    def ask(self, placement: Placement, request: RemoteRequest) -> list[Any]:
        with _explaining():
            run = self._run(placement)
            return [run.stop(request["grace"])] if request["kind"] == "stop" else run.ask(request)

    def fetch_outputs(self, placement: Placement) -> None:
        with _explaining():
            if placement.state.get("is_cut_short"):
                self._run(placement).fill_gaps()
                placement.save()
            if placement.state["outputs"]:
                self._run(placement).fetch_outputs()

    def remove(self, placement: Placement) -> None:
        with _explaining():
            self._namespace_of(placement).discard(placement.state["name"])

    def gpus(self) -> list[dict[str, Any]]:
        with _explaining():
            return gpus.listing(Namespace(self._context, self._namespace).api)

    def close(self) -> None:
        for run in self._runs.values():
            run.tracker.close()

    def _run(self, placement: Placement) -> SentRun:
        name = placement.state["name"]
        if name not in self._runs:
            self._runs[name] = SentRun(self._namespace_of(placement), placement)
        self._runs[name].placement = placement
        return self._runs[name]

    def _namespace_of(self, placement: Placement) -> Namespace:
        """The namespace that a run was sent to. Raises if its context now leads to another cluster.

        Many clusters have a context of the same name, and one cluster may change its address.
        """
        state = placement.state
        namespace = Namespace(state.get("context", self._context), self._namespace)
        if state.get("server", namespace.server) != namespace.server:
            if not namespace.job(state["name"]):
                raise TachoError(
                    f"it was sent to the cluster at {state['server']}, but its context now leads to "
                    f"{namespace.server}, which does not have its Job: set KUBECONFIG as it was"
                )
            state["server"] = namespace.server
        return namespace


@contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        raise explained(error) from None


def _state(job: Job, options: Options, name: str, namespace: Namespace) -> dict[str, Any]:
    assert options.run_id
    settings = {"record": job.record, "collect": job.publishes, "detailed": job.is_detailed}
    return {
        "name": name,
        "context": namespace.context,
        "server": namespace.server,
        "nodes": job.nodes,
        "image": job.image,
        "kubernetes": asdict(job.kubernetes),
        "about": {
            "command": job.command,
            "started_at": time.time(),
            "interval": options.interval,
            **settings,
        },
        "source": str(workdir.folder_of(job)),
        "folder": manifests.folder_name(job, options.run_id),
        "outputs": job.outputs,
        "paths": {
            f"{home}/work/{manifests.folder_name(job, options.run_id)}": str(workdir.folder_of(job))
            for home in (pod_spec.ROOT, f"{pod_spec.ROOT}/{pod_log.HOME_ON_CLAIM}")
        },
    }
