"""How the agent's GPUs are named, and how a share of them is asked for."""

from __future__ import annotations

from typing import Any

from tachograph.common.errors import TachoError
from tachograph.common.units import MIB, size_flag

# With no dot, these are valid names that claim nobody's domain. deploy/ spells them out.
PREFIX = "tachograph"  # of labels and annotations
DRIVER = f"{PREFIX}-gpu"  # also the device class, and the vendor in CDI
RESOURCE_API = "resource.k8s.io/v1"
MEMORY_STEP = MIB

# In a prepared container, this holds its share as `Grant.as_json` gives it.
FAULT_ANNOTATION = f"{DRIVER}/faulty-device"  # of a slice: the device that it would have, and its "fault"
GRANT_VARIABLE = "TACHO_GPU_GRANT"
# The reasons of the agent's events about a pod.
OVER_SHARE_REASON, STOPPED_REASON = "GpuOverShare", "GpuShareExceeded"

_MAX_REQUESTS = 32  # the API's limit for one claim


def template_spec(count: int, memory: int | None, compute: int | None) -> dict[str, Any]:
    """A ResourceClaimTemplate's `spec`, for this share of each of `count` different GPUs.

    No memory means all of it, and no compute means that none is set aside.
    """
    if not 1 <= count <= _MAX_REQUESTS:
        raise TachoError(f"a pod can claim shares of 1 to {_MAX_REQUESTS} GPUs, not {count}: use more nodes")
    # One request for each GPU, because a `count` above 1 crashes the scheduler of Kubernetes 1.34.
    requests = [{"name": f"gpu-{number}", "exactly": _request(memory, compute)} for number in range(count)]
    devices: dict[str, Any] = {"requests": requests}
    if count > 1:
        devices["constraints"] = [{"distinctAttribute": f"{DRIVER}/uuid"}]
    return {"spec": {"devices": devices}}


def _request(memory: int | None, compute: int | None) -> dict[str, Any]:
    amounts = {"memory": memory and size_flag(memory), "compute": compute and str(compute)}
    asked = {name: amount for name, amount in amounts.items() if amount}
    return {"deviceClassName": DRIVER} | ({"capacity": {"requests": asked}} if asked else {})
