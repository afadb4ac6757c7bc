"""The GPUs that the node agents publish, and the claims on them."""

from __future__ import annotations

import json
from typing import Any

from tachograph.cluster.api import Api, Object, amount_of
from tachograph.cluster.claims import DRIVER, FAULT_ANNOTATION, RESOURCE_API
from tachograph.cluster.support import check_version
from tachograph.targets.kubernetes.names import NAME_ANNOTATION, RUN_ANNOTATION
from tachograph.targets.kubernetes.status import unix_time

_PROPERTIES = {"driver_version": "driverVersion", "pci_bus_id": "pciBusId", "mig_parent": "migParent"}


def listing(api: Api) -> list[dict[str, Any]]:
    """The GPUs, as `tacho gpus --json` lists them.

    What is left of one depends on every namespace's claims.
    """
    check_version(api)
    slices = api.get(f"/apis/{RESOURCE_API}/resourceslices", fieldSelector=f"spec.driver={DRIVER}")["items"]
    held: dict[tuple[str, str], list[tuple[Object, Object]]] = {}
    for claim in api.get(f"/apis/{RESOURCE_API}/resourceclaims")["items"]:
        for result in claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", ()):
            if result["driver"] == DRIVER and not result.get("adminAccess"):
                held.setdefault((result["pool"], result["device"]), []).append((claim, result))
    found = [
        _gpu(spec.get("nodeName"), device, held.get((spec["pool"]["name"], device["name"]), []))
        for one in slices
        for spec in [one["spec"]]
        for device in spec.get("devices") or _faulty_device(one)
    ]
    return sorted(found, key=lambda gpu: (gpu["node"] or "", gpu["index"] or 0))


def _faulty_device(one: Object) -> list[Object]:
    note = one["metadata"].get("annotations", {}).get(FAULT_ANNOTATION)
    return [json.loads(note)] if note else []


def _gpu(node: str | None, device: Object, holders: list[tuple[Object, Object]]) -> dict[str, Any]:
    facts = {name: next(iter(value.values())) for name, value in device.get("attributes", {}).items()}
    capacity = {name: amount_of(value["value"]) for name, value in device.get("capacity", {}).items()}
    shares = [_share(claim, result, capacity) for claim, result in holders]
    offered = {} if "fault" in device else capacity
    properties = {key: facts.get(name) for key, name in _PROPERTIES.items()}
    return {
        "node": node,
        "uuid": facts.get("uuid"),
        "index": facts.get("index"),
        "name": facts.get("model"),
        "healthy": "fault" not in device,
        "fault": device.get("fault"),
        "properties": properties
        | {"compute_capability": facts.get("computeCapability", "").rpartition(".")[0] or None},
        "memory_total": capacity.get("memory"),
        **{
            f"{kind}_allocatable": max(0, offered.get(kind, 0) - sum(share[kind] or 0 for share in shares))
            for kind in ("memory", "compute")
        },
        "shares": shares,
    }


def _share(claim: Object, result: Object, capacity: dict[str, int]) -> dict[str, Any]:
    metadata, amounts = claim["metadata"], result.get("consumedCapacity")
    taken = {kind: amount_of(amount) for kind, amount in amounts.items()} if amounts else capacity
    annotations = metadata.get("annotations", {})
    return {
        "user": metadata["namespace"],
        "name": annotations.get(NAME_ANNOTATION, metadata["name"]),
        "run": annotations.get(RUN_ANNOTATION),
        "since": unix_time(metadata["creationTimestamp"]),
        "whole": taken.get("memory") == capacity.get("memory"),
        "memory": taken.get("memory"),
        "compute": taken.get("compute") or None,
    }
