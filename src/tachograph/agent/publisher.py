"""Keeps one ResourceSlice in the cluster for each GPU that this node offers."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from tachograph.agent import events
from tachograph.agent.lifetime import Lifetime, log
from tachograph.cluster.api import Api, ApiError, Object
from tachograph.cluster.claims import DRIVER, FAULT_ANNOTATION, RESOURCE_API
from tachograph.cluster.support import CAPACITY_IS_DROPPED

SLICES = f"/apis/{RESOURCE_API}/resourceslices"

_NODES = "/api/v1/nodes"
_WITHDRAWAL_SECONDS = 20  # within the pod's grace period
_MAX_PREFIX_LENGTH = 180  # of the node's name, which leaves room for a device's in a name of 253
_LEFT_BEHIND = (
    "the API server is away, so the GPUs stay on offer until kubelet or the next agent deletes them"
)


class Publisher:
    """Writes this node's slices, and restores them when someone else changes them."""

    def __init__(self, api: Api, node: str, lifetime: Lifetime) -> None:
        self._api = api
        self._node = node
        self._lifetime = lifetime
        self._on_node = f"spec.nodeName={node}"
        self._is_due = False
        self._versions: dict[str, str] = {}  # by path, the last that the server is known to have reached
        # What the server made of each slice that it was sent. Sending that again would change nothing.
        self._written: dict[str, tuple[Object, Object]] = {}
        self._rival: str | None = None

    def run(self, offered: Callable[[], list[Object]]) -> NoReturn:
        """Acts when the offer, the node or its slices change, and otherwise sends nothing."""
        published: list[Object] = []

        def publish() -> None:
            nonlocal published
            self._is_due, published = False, offered()
            try:
                self._reconcile(published)
            except ApiError as error:
                if error.status != 409:
                    raise
                self._is_due = True  # the list was out of date

        self._lifetime.persist(publish)  # at the start, a refusal means a faulty installation
        self._lifetime.spawn(partial(self._follow, SLICES, self._on_node))
        self._lifetime.spawn(partial(self._follow, _NODES, f"metadata.name={self._node}"))
        while True:
            self._lifetime.pause()
            if self._is_due or offered() != published:
                self._lifetime.persist(publish, through_refusals=True)

    def withdraw(self) -> None:
        lifetime = Lifetime()  # the agent's own has ended
        timer = threading.Timer(_WITHDRAWAL_SECONDS, lifetime.end, [ApiError(_LEFT_BEHIND)])
        timer.daemon = True
        timer.start()
        selector = f"{self._on_node},spec.driver={DRIVER}"
        lifetime.persist(lambda: self._api.delete(SLICES, fieldSelector=selector))

    def _follow(self, path: str, selector: str) -> NoReturn:
        def watch() -> None:
            try:
                version = self._versions[path] = self._list(path, selector)["metadata"]["resourceVersion"]
                self._is_due = True
                for event in self._api.watch(path, version, fieldSelector=selector):
                    self._versions[path] = event["object"]["metadata"]["resourceVersion"]
                    self._is_due = True
            except ApiError:
                # The server may come back from a backup, or with other feature gates.
                self._versions, self._written = {}, {}
                raise

        while True:
            self._lifetime.persist(watch, through_refusals=True)
            self._lifetime.pause()

    def _list(self, path: str, selector: str) -> Object:
        """Lists objects from the server's cache. With no version, it may decode every node's to find ours."""
        return self._api.get(path, fieldSelector=selector, resourceVersion=self._versions.get(path, "0"))

    def _reconcile(self, devices: list[Object]) -> None:
        node = self._api.get(f"{_NODES}/{self._node}")
        on_node = self._list(SLICES, self._on_node)["items"]
        if self._rival != (rival := _rival(node, on_node)) and rival:
            log.error("publishing nothing, since %s also hands out this node's GPUs: remove it here", rival)
        self._rival = rival
        stored = {found["metadata"]["name"]: found for found in on_node if found["spec"]["driver"] == DRIVER}
        wanted = [] if rival else [_slice(node, device) for device in devices]
        for name in stored.keys() - {one["metadata"]["name"] for one in wanted}:
            self._api.delete(SLICES, fieldSelector=f"metadata.name={name}")  # no error if it is gone
            log.info("withdrew %s", name)
        answers = [self._store(one, stored.get(one["metadata"]["name"])) for one in wanted]
        if any(answer and _is_shareable(one) > _is_shareable(answer) for one, answer in zip(wanted, answers)):
            log.warning("%s. Until then, each claim gets a whole GPU.", CAPACITY_IS_DROPPED)

    def _store(self, wanted: Object, stored: Object | None) -> Object | None:
        """What the server kept, if it had to be written."""
        name = wanted["metadata"]["name"]
        if stored is None:
            answer = self._api.create(SLICES, wanted)
        elif _gist(stored) == _gist(wanted) or self._written.get(name) == (wanted, _gist(stored)):
            return None
        else:
            pool = stored["spec"]["pool"]
            update = {
                "metadata": stored["metadata"] | wanted["metadata"],
                "spec": wanted["spec"] | {"pool": pool | {"generation": pool["generation"] + 1}},
            }
            answer = self._api.replace(f"{SLICES}/{name}", update)
        self._versions[SLICES] = answer["metadata"]["resourceVersion"]
        self._written[name] = (wanted, _gist(answer))
        log.info("published %s", name)
        if note := _fault(wanted):
            device = json.loads(note)
            text = f"{device['attributes']['uuid']['string']} is not offered: {device['fault']}"
            events.warn(self._api, self._node, wanted["metadata"]["ownerReferences"][0], "GpuFaulty", text)
        return answer


def _slice(node: Object, device: Object) -> Object:
    """A slice and a pool for each GPU.

    The scheduler of 1.34 shares only a slice's first device. And it passes over a pool while that is being
    rewritten, so in a common pool one GPU's fault would hide the others.

    A faulty GPU's slice has no device, and says why in an annotation.
    """
    name = node["metadata"]["name"]
    prefix = name[:_MAX_PREFIX_LENGTH].rstrip(".-")
    owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": node["metadata"]["uid"]}
    notes = {FAULT_ANNOTATION: json.dumps(device)} if "fault" in device else {}
    return {
        "metadata": {
            "name": f"{prefix}-tacho-{device['name']}",
            "ownerReferences": [owner],
            "annotations": notes,
        },
        "spec": {
            "driver": DRIVER,
            "nodeName": name,
            "pool": {"name": f"{prefix}/{device['name']}", "generation": 1, "resourceSliceCount": 1},
            "devices": None if notes else [device],
        },
    }


def _gist(one: Object) -> Object:
    metadata = one["metadata"]
    return {
        "devices": one["spec"].get("devices"),
        "owners": metadata.get("ownerReferences"),
        "fault": _fault(one),
    }


def _fault(one: Object) -> str | None:
    note: str | None = one["metadata"].get("annotations", {}).get(FAULT_ANNOTATION)
    return note


def _is_shareable(one: Object) -> bool:
    return any("allowMultipleAllocations" in device for device in one["spec"].get("devices") or ())


def _rival(node: Object, slices: list[Object]) -> str | None:
    """Another driver that hands out this node's GPUs, if any. The scheduler would then give one out twice."""
    for resource, amount in node["status"].get("allocatable", {}).items():
        if resource.startswith(("nvidia.com/gpu", "nvidia.com/mig-")) and amount != "0":
            return f"NVIDIA's device plugin ({resource})"
    return "NVIDIA's DRA driver" if any(one["spec"]["driver"] == "gpu.nvidia.com" for one in slices) else None
