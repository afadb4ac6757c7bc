"""Whether a cluster can share GPUs. One that cannot says nothing, so an object is read back to find out."""

from __future__ import annotations

from tachograph.cluster.api import Api, ApiError
from tachograph.cluster.claims import MEMORY_STEP, RESOURCE_API, template_spec
from tachograph.common.errors import TachoError

CAPACITY_IS_DROPPED = (
    "this cluster silently drops consumable capacity, so its GPUs cannot be shared: turn on the feature gate "
    "DRAConsumableCapacity in the API server, the scheduler and kubelet"
)


def check_sharing(api: Api, namespace: str) -> list[str]:
    """Raises unless claims keep their amounts, and gives what the user should be warned of.

    It stores nothing, and needs only the right to create ResourceClaimTemplates in the namespace.
    """
    warnings = check_version(api)
    template = {"metadata": {"generateName": "tacho-probe-"}, "spec": template_spec(1, MEMORY_STEP, None)}
    path = f"/apis/{RESOURCE_API}/namespaces/{namespace}/resourceclaimtemplates"
    kept = api.create(path, template, dryRun="All")
    if "capacity" not in kept["spec"]["spec"]["devices"]["requests"][0]["exactly"]:
        raise TachoError(f"{CAPACITY_IS_DROPPED}, or ask for whole GPUs")
    return warnings


def check_version(api: Api) -> list[str]:
    """Raises unless the cluster has Dynamic Resource Allocation, and gives its release's known faults."""
    version = api.get("/version")["gitVersion"]
    try:
        api.get(f"/apis/{RESOURCE_API}")
    except ApiError as error:
        if error.status != 404:
            raise
        raise TachoError(
            f"this cluster ({version}) does not serve {RESOURCE_API}: shares need Kubernetes 1.34 or later"
        ) from None
    # The scheduler's version cannot be asked, and a probe for the crash would cause it.
    if not version.startswith("v1.34."):
        return []
    return [
        f"the scheduler of Kubernetes 1.34 (this is {version}) can crash on one request for several shared "
        "GPUs. tacho sends none; in claims of your own, write one request for each GPU."
    ]
