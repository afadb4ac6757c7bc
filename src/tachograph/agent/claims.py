"""The claims that are prepared on this node. They are kept on disk, so that they outlast the agent."""

from __future__ import annotations

import json
import threading
from pathlib import Path
from typing import NamedTuple

from tachograph.agent import cdi, devices
from tachograph.agent.lifetime import log
from tachograph.agent.monitor import GpuMonitor
from tachograph.cluster.api import Api, ApiError, Object
from tachograph.cluster.claims import DRIVER, RESOURCE_API
from tachograph.common.errors import TachoError
from tachograph.gpus import mps
from tachograph.gpus.grant import Grant
from tachograph.gpus.inventory import COMPUTE_UNITS, GpuInfo


class PreparedClaim(NamedTuple):
    """A ResourceClaim that kubelet has had prepared, with its grant. The fields are stored by name."""

    uid: str
    namespace: str
    name: str
    pods: dict[str, str]  # names by UID
    results: list[Object]  # the scheduler's
    uuids: list[str]  # of each result's GPU
    grant: Grant
    edits: Object

    @property
    def cdi_names(self) -> list[str]:
        return [f"{self.uid}-{result.get('shareID', number)}" for number, result in enumerate(self.results)]

    @property
    def is_booked(self) -> bool:
        """Whether it takes capacity. An administrator's claim sees a GPU without taking any of it."""
        return not all(result.get("adminAccess") for result in self.results)


class PreparedClaims:
    """Prepares and releases claims, for kubelet. Safe on any thread."""

    def __init__(
        self, api: Api, folder: Path, specs: cdi.CdiSpecs, monitor: GpuMonitor, mps_pipe: str | None
    ) -> None:
        self._api = api
        self._folder = folder
        self._specs = specs
        self._monitor = monitor
        self._mps_pipe = mps_pipe
        self._lock = threading.RLock()
        self.prepared: dict[str, PreparedClaim] = {}  # replaced and never changed, so a reader needs no lock
        self._restore()

    def prepare(self, namespace: str, name: str, uid: str) -> PreparedClaim:
        with self._lock:
            known = self.prepared.get(uid)
            try:
                pods, results = self._look_up(namespace, name, uid)
            except ApiError as error:
                if known and error.is_transient:
                    return known
                raise
            if not results:
                raise TachoError(f"the claim {namespace}/{name} is gone, or has no device of {DRIVER}")
            if known and known.results == results:
                return self._keep(known._replace(pods=pods))
            gpus = [self._gpu(result["device"]) for result in results]
            grant = self._grant(gpus, results)
            specs = [self._api.get(f"/api/v1/namespaces/{namespace}/pods/{pod}") for pod in pods.values()]
            uuids = [gpu.uuid for gpu in gpus]
            claim = PreparedClaim(
                uid, namespace, name, pods, results, uuids, grant, cdi.container_edits(grant, specs)
            )
            self._check_room(claim, gpus)
            shares = ", ".join(f"{portion.label} of {portion.uuid}" for portion in grant.gpus)
            log.info("prepared %s/%s: %s", namespace, name, shares)
            return self._keep(claim)

    def unprepare(self, uid: str) -> None:
        with self._lock:
            self._specs.remove(uid)
            (self._folder / f"{uid}.json").unlink(missing_ok=True)
            if claim := self.prepared.get(uid):
                self.prepared = {key: other for key, other in self.prepared.items() if key != uid}
                log.info("released %s/%s", claim.namespace, claim.name)

    def refresh(self) -> None:
        """Reads each claim again, for its present pods, and releases those that have ended.

        Kubelet tells nothing of a claim's second pod, and may have forgotten a claim that has ended.
        """
        with self._lock:
            for claim in self.prepared.values():
                pods, results = self._look_up(claim.namespace, claim.name, claim.uid)
                if results != claim.results:
                    self.unprepare(claim.uid)
                elif pods != claim.pods:
                    self._keep(claim._replace(pods=pods))

    def _restore(self) -> None:
        for path in self._folder.glob("*.json"):
            try:
                saved = json.loads(path.read_text())
                self._keep(PreparedClaim(**saved | {"grant": Grant.from_json(saved["grant"])}))
            except (ValueError, TypeError, KeyError):
                log.error("%s is damaged, so that claim's share is not enforced", path)
        # A reboot empties the CDI folder, and a kill may have left a file there.
        for uid in self._specs.uids() - {path.stem for path in self._folder.glob("*.json")}:
            self._specs.remove(uid)

    def _keep(self, claim: PreparedClaim) -> PreparedClaim:
        cdi.write_whole(
            self._folder / f"{claim.uid}.json", claim._asdict() | {"grant": claim.grant.as_json()}
        )
        self._specs.write(claim.uid, claim.cdi_names, claim.edits)
        self.prepared = self.prepared | {claim.uid: claim}
        return claim

    def _look_up(self, namespace: str, name: str, uid: str) -> tuple[dict[str, str], list[Object]]:
        """A claim's pods, and what it has of our devices. Both are empty if it is gone."""
        try:
            found = self._api.get(f"/apis/{RESOURCE_API}/namespaces/{namespace}/resourceclaims/{name}")
        except ApiError as error:
            if error.status == 404:
                return {}, []
            raise
        status = found.get("status", {}) if found["metadata"]["uid"] == uid else {}
        pods = {
            user["uid"]: user["name"] for user in status.get("reservedFor", ()) if user["resource"] == "pods"
        }
        results = status.get("allocation", {}).get("devices", {}).get("results", ())
        return pods, [result for result in results if result["driver"] == DRIVER]

    def _gpu(self, device: str) -> GpuInfo:
        gpu = self._monitor.latest.gpus.get(device)
        if gpu is None or gpu.fault:
            fault = gpu.fault if gpu else "this node no longer has it"
            raise TachoError(f"{device} cannot be used: {fault}. Delete the pod, to have it placed anew.")
        return gpu

    def _grant(self, gpus: list[GpuInfo], results: list[Object]) -> Grant:
        portions = (
            devices.portion_of(gpu, [result for result in results if result["device"] == name])
            for name, gpu in {devices.name_of(gpu): gpu for gpu in gpus}.items()
        )
        grant = Grant(tuple(portions))
        if not (self._mps_pipe and grant.parts):
            return grant
        if mps.clients(self._mps_pipe) is None:  # CUDA would run without it, and say nothing
            raise TachoError(f"no MPS daemon answers at {self._mps_pipe}: start it, or leave out --mps-pipe")
        return grant._replace(mps_pipe=self._mps_pipe)

    def _check_room(self, claim: PreparedClaim, gpus: list[GpuInfo]) -> None:
        """Refuses a claim that would overbook a GPU.

        A busy scheduler can give out the same capacity twice.
        """

        def is_overbooked(gpu: GpuInfo) -> bool:
            holders = (self.prepared | {claim.uid: claim}).values()
            taken = [p for one in holders if one.is_booked for p in one.grant.gpus if p.uuid == gpu.uuid]
            memory, compute = sum(p.memory or 0 for p in taken), sum(p.compute or 0 for p in taken)
            return len(taken) > 1 and (memory > devices.memory_of(gpu) or compute > COMPUTE_UNITS)

        if any(map(is_overbooked, gpus)):
            self.refresh()
        for gpu in filter(is_overbooked, gpus):
            raise TachoError(f"other claims already hold too much of {gpu.uuid}: this one waits for them")
