"""What a claim adds to a container, so that its frameworks keep to the share."""

from __future__ import annotations

import json

from tachograph.cluster.api import Object
from tachograph.cluster.claims import GRANT_VARIABLE
from tachograph.gpus import visible
from tachograph.gpus.grant import Grant
from tachograph.gpus.variables import variables


def container_edits(grant: Grant, pods: list[Object]) -> Object:
    """CDI overrides a container's own variables, so those that the pods set are extended or left alone."""
    users = [
        container
        for pod in pods
        for container in (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"])
        if container.get("resources", {}).get("claims")
    ]
    settings = [setting for container in users for setting in container.get("env", ())]
    own = {setting["name"]: setting.get("value", "") for setting in settings}
    added = variables(grant, own)
    for setting in settings:
        is_known = len(users) == 1 and "valueFrom" not in setting and "$(" not in setting.get("value", "")
        if not is_known or setting["name"] == visible.VARIABLE:
            added.pop(setting["name"], None)
    if not all(map(_uses_one_whole_claim, users)):
        added.pop(visible.VARIABLE, None)  # the list would not match the devices that the container has
    added[GRANT_VARIABLE] = json.dumps(grant.as_json())
    edits: Object = {"env": [f"{name}={value}" for name, value in added.items()]}
    if pipe := grant.mps_pipe:
        edits["mounts"] = [{"hostPath": pipe, "containerPath": pipe, "options": ["bind", "nosuid", "nodev"]}]
    return edits


def _uses_one_whole_claim(container: Object) -> bool:
    first, *others = container["resources"]["claims"]
    return not others and "request" not in first
