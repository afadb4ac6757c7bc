"""Warns, and then stops, the pods that stay over their share of a GPU's memory, whoever launched them."""

from __future__ import annotations

import os
import re
import signal
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from tachograph.agent import events
from tachograph.agent.claims import PreparedClaim, PreparedClaims
from tachograph.agent.lifetime import Lifetime, log
from tachograph.agent.monitor import GpuMonitor, NodeGpus
from tachograph.cluster.api import Api, ApiError
from tachograph.cluster.claims import OVER_SHARE_REASON, STOPPED_REASON
from tachograph.gpus import mps, pids, watchdog
from tachograph.gpus.grant import Grant
from tachograph.gpus.inventory import GpuInfo

# Kubelet's cgroupfs driver writes the UID with dashes, and its systemd driver with underscores.
_POD_CGROUP = re.compile(r"[/-]pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12})")


class _Tenant:
    """The pods that answer for one amount on one GPU. Pods may share a claim, and a pod may have several."""

    def __init__(self, uuid: str, claims: list[PreparedClaim], grace: float) -> None:
        portions = [portion for claim in claims for portion in claim.grant.gpus if portion.uuid == uuid]
        memory, is_whole = sum(p.memory or 0 for p in portions), any(p.whole for p in portions)
        self.watchdog = watchdog.Watchdog(
            Grant((portions[0]._replace(memory=memory, whole=is_whole),)), grace
        )
        self.namespace = claims[0].namespace
        self.mps_pipe = claims[0].grant.mps_pipe
        self.pods: dict[str, str] = {}
        self.terminated_at: float | None = None
        self.checked_for_mps: set[int] = set()


class Enforcer:
    """Compares each pod's GPU memory with its share, at every new reading of the GPUs."""

    def __init__(self, api: Api, node: str, claims: PreparedClaims, grace: float, lifetime: Lifetime) -> None:
        self._api = api
        self._node = node
        self._claims = claims
        self._grace = grace
        self._lifetime = lifetime
        self._tenants: dict[tuple[str, ...], _Tenant] = {}
        self._unknown_pods: set[str] = set()
        self._has_warned_of_pids = False

    def run(self, monitor: GpuMonitor) -> NoReturn:
        seen = None
        while True:
            if seen is not (seen := monitor.latest):
                self._check(seen)
            self._lifetime.pause()

    def _check(self, reading: NodeGpus) -> None:
        pod_of = {pid: _pod_of(pid) for gpu in reading.gpus.values() for pid in gpu.memory_by_pid or ()}
        self._refresh_for(filter(None, pod_of.values()))
        tenants = {}
        for gpu in reading.gpus.values():
            for claims in _sharing_pods(c for c in self._claims.prepared.values() if gpu.uuid in c.uuids):
                key = (gpu.uuid, *sorted(claim.uid for claim in claims))
                tenant = tenants[key] = self._tenants.get(key) or _Tenant(gpu.uuid, claims, self._grace)
                tenant.pods = {uid: name for claim in claims for uid, name in claim.pods.items()}
                own = {pid for pid in gpu.memory_by_pid or () if pod_of[pid] in tenant.pods}
                self._enforce(tenant, gpu, own, reading.time)
        self._tenants = tenants

    def _refresh_for(self, pods: Iterable[str]) -> None:
        """Refreshes the claims if a pod is new on a GPU, since it may have joined one that was prepared."""
        unknown_pods = set(pods).difference(*(claim.pods for claim in self._claims.prepared.values()))
        with suppress(ApiError):
            if unknown_pods - self._unknown_pods:
                self._claims.refresh()
            self._unknown_pods = unknown_pods

    def _enforce(self, tenant: _Tenant, gpu: GpuInfo, own: set[int], now: float) -> None:
        if not self._has_warned_of_pids and not pids.are_ours(gpu.memory_by_pid or ()):
            self._has_warned_of_pids = True
            log.error("shares are not enforced, since the driver's pids are not this pod's: give it hostPID")
        self._confirm_mps(tenant, own)
        breaches = tenant.watchdog.check(now, {gpu.uuid: watchdog.memory_of(own, gpu.memory_by_pid)})
        if not (breaches and breaches[0].must_stop):
            tenant.terminated_at = None
            for breach in breaches:
                self._tell(tenant, OVER_SHARE_REASON, breach.text)
        elif tenant.terminated_at is None:
            self._tell(tenant, STOPPED_REASON, breaches[0].text)
            _signal(tenant, own, signal.SIGTERM)
            tenant.terminated_at = time.monotonic()  # not `now`: a slow API server must not use up the grace
        elif now - tenant.terminated_at >= self._grace:
            _signal(tenant, own, signal.SIGKILL)

    def _confirm_mps(self, tenant: _Tenant, own: set[int]) -> None:
        new, tenant.checked_for_mps = own - tenant.checked_for_mps, own
        if new and tenant.mps_pipe and (outside := new.difference(mps.clients(tenant.mps_pipe) or ())):
            text = f"the node's pids {sorted(outside)} have not joined MPS, so it sets them no limits"
            self._tell(tenant, "GpuOutsideMps", text)

    def _tell(self, tenant: _Tenant, reason: str, text: str) -> None:
        for uid, name in tenant.pods.items():
            log.warning("pod %s/%s: %s", tenant.namespace, name, text)
            pod = {"apiVersion": "v1", "kind": "Pod", "namespace": tenant.namespace, "name": name, "uid": uid}
            events.warn(self._api, self._node, pod, reason, text)


def _sharing_pods(claims: Iterable[PreparedClaim]) -> list[list[PreparedClaim]]:
    groups: list[list[PreparedClaim]] = []
    for claim in claims:
        linked = [group for group in groups if any(other.pods.keys() & claim.pods for other in group)]
        groups = [group for group in groups if group not in linked]
        groups.append([claim, *(other for group in linked for other in group)])
    return groups


def _signal(tenant: _Tenant, own: Collection[int], number: int) -> None:
    if tenant.mps_pipe:
        mps.detach_clients(tenant.mps_pipe, own)
    for pid in own:
        try:
            if _pod_of(pid) in tenant.pods:  # it may have ended since the reading, and its pid be another's
                os.kill(pid, number)
        except ProcessLookupError:
            pass
        except PermissionError:
            log.error(
                "cannot signal pid %s: give the agent the capability KILL, and no AppArmor profile", pid
            )


def _pod_of(pid: int) -> str | None:
    with suppress(OSError):
        if found := _POD_CGROUP.search(Path(f"/proc/{pid}/cgroup").read_text(errors="replace")):
            return found[1].replace("_", "-")
    return None
