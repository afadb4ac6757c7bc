"""A GPU as the scheduler sees it, and the share of it that the scheduler has allocated."""

from __future__ import annotations

import re

from tachograph.cluster.api import Object, amount_of
from tachograph.cluster.claims import MEMORY_STEP
from tachograph.common.units import size_flag
from tachograph.gpus.grant import Portion
from tachograph.gpus.inventory import COMPUTE_UNITS, GpuInfo

_MAX_ATTRIBUTE_LENGTH = 64  # the API's limit


def name_of(gpu: GpuInfo) -> str:
    """The device's name, made from the UUID because an index may mean another GPU after a reboot."""
    return re.sub("[^a-z0-9]", "-", gpu.uuid.lower())


def memory_of(gpu: GpuInfo) -> int:
    """The bytes that can be claimed, which is 0 where the GPU has no memory of its own."""
    return (gpu.memory_capacity or 0) // MEMORY_STEP * MEMORY_STEP


def describe(gpu: GpuInfo) -> Object:
    texts = {
        "uuid": gpu.uuid,
        "model": gpu.name,
        "driverVersion": gpu.driver_version,
        "pciBusId": gpu.pci_bus_id,
        "migParent": gpu.mig_parent,
    }
    attributes: Object = {
        key: {"string": text[:_MAX_ATTRIBUTE_LENGTH]} for key, text in texts.items() if text
    }
    attributes["index"] = {"int": gpu.index}
    if gpu.compute_capability:
        attributes["computeCapability"] = {"version": f"{gpu.compute_capability}.0"}
    capacity: Object = {"compute": {"value": str(COMPUTE_UNITS)}}
    device = {"name": name_of(gpu), "attributes": attributes, "capacity": capacity}
    if memory := memory_of(gpu):
        capacity["memory"] = {"value": size_flag(memory)}
    if not memory or gpu.mig_parent or gpu.compute_mode == "exclusive":
        return device
    # A claim that names no memory takes it all. One that names no compute must leave that to others.
    capacity["memory"]["requestPolicy"] = _policy(
        size_flag(memory), size_flag(MEMORY_STEP), size_flag(MEMORY_STEP)
    )
    capacity["compute"]["requestPolicy"] = _policy("0", "0", "1")
    return device | {"allowMultipleAllocations": True}


def portion_of(gpu: GpuInfo, results: list[Object]) -> Portion:
    """What one claim's allocation results on this GPU add up to. Requests may have been rounded up."""
    amounts = [result.get("consumedCapacity", {}) for result in results]
    memory, compute = (
        sum(amount_of(one.get(kind, "0")) for one in amounts) for kind in ("memory", "compute")
    )
    # With no amounts, the scheduler has given the GPU to this claim alone.
    if not all(amounts) or (memory >= memory_of(gpu) and compute in (0, COMPUTE_UNITS)):
        return Portion(gpu.uuid, gpu.memory_total, memory_of(gpu) or None, COMPUTE_UNITS, whole=True)
    return Portion(gpu.uuid, gpu.memory_total, memory, compute or None)


def _policy(default: str, least: str, step: str) -> Object:
    return {"default": default, "validRange": {"min": least, "step": step}}
