"""Why a pod has not started."""

from __future__ import annotations

import re
from typing import NamedTuple

from tachograph.cluster.api import ApiError, Object
from tachograph.targets.kubernetes import status
from tachograph.targets.kubernetes.names import JOB, SIDECAR
from tachograph.targets.kubernetes.namespace import Namespace

_FOREVER = float("inf")
# How long each kind of trouble is given to pass.
_PULL_SECONDS, _CONFIGURATION_SECONDS, _MOUNT_SECONDS = 300, 20, 600
_MIN_FAILED_MOUNTS = 2  # a busy kubelet's first try often fails
_NO_SUCH_IMAGE = re.compile(r"(?i)not found|manifest unknown|access denied|unauthorized|does not exist")
_TOLD_BY_THE_STATUS = ("FailedScheduling", "Failed", "InspectFailed", "BackOff", "ErrImageNeverPull")
_ABOUT_THE_IMAGE = "Check the image's name, and kubernetes.imagePullSecrets."


class PendingReason(NamedTuple):
    """What keeps a pod from starting, and how long that is worth waiting out."""

    text: str
    remedy: str | None = None
    max_seconds: float = _FOREVER  # after which it is taken to be permanent
    is_queue: bool = False  # the cluster has no room, for now

    @property
    def sentence(self) -> str:
        return " ".join(filter(None, (self.text.rstrip(". \n") + ".", self.remedy)))


def pending_reason_of(namespace: Namespace, job: Object, pod: Object | None) -> PendingReason | None:
    """Why the pod has not started, or None where it is simply on its way."""
    if pod and (found := _in_status(pod)):
        return found
    if not pod and job["spec"].get("suspend"):
        return PendingReason("the Job is suspended", is_queue=True)
    try:
        events = namespace.events({"uid": (pod or job)["metadata"]["uid"]})
    except ApiError as error:
        if error.status != 403:
            raise
        return PendingReason(f"if something is holding it up, the cluster's events would tell, but {error}")
    return _in_event(events[-1]) if events else None


def _in_status(pod: Object) -> PendingReason | None:
    if unplaced := status.condition(pod, "PodScheduled", status="False"):
        # What follows is about the pods that the scheduler thought of preempting.
        said = re.split(r" (?:no new claims to deallocate|preemption:)", unplaced.get("message", ""))[0]
        is_shared = pod["spec"].get("resourceClaims") and "claim" in said
        remedy = "`tacho gpus --target` shows who holds the GPUs." if is_shared else None
        return PendingReason(f"no node can take it: {said or unplaced.get('reason')}", remedy, is_queue=True)
    for container in (SIDECAR, JOB):
        waiting = status.state_of(pod, container, "waiting") or {}
        reason, said = waiting.get("reason", ""), waiting.get("message", "")
        if "Image" in reason:
            is_final = reason in ("InvalidImageName", "ErrImageNeverPull") or _NO_SUCH_IMAGE.search(said)
            return PendingReason(
                f"the image cannot be pulled: {said}", _ABOUT_THE_IMAGE, 0 if is_final else _PULL_SECONDS
            )
        if reason.startswith("CreateContainer"):
            return PendingReason(f"its container cannot be made: {said}", None, _CONFIGURATION_SECONDS)
        for when in ("state", "lastState"):
            ended = status.state_of(pod, container, "terminated", when)
            if container == SIDECAR and ended and ended["exitCode"] and not status.has_run(pod, JOB):
                return PendingReason(failure_to_start(ended), None, 0)
    return None


def failure_to_start(ended: Object) -> str:
    said = ended.get("message", "").strip()
    if '"python3"' in said:
        return "the image has no python3, which tacho needs in it: use one with Python 3.9 or later"
    return (
        said.rpartition("\n")[2].removeprefix("tacho: ") or f"its container exited with {ended['exitCode']}"
    )


def _in_event(event: Object) -> PendingReason | None:
    reason, said = event.get("reason"), event.get("message", "")
    if reason == "Pulling":
        return PendingReason(said[:1].lower() + said[1:])
    if event.get("type") != "Warning" or reason in _TOLD_BY_THE_STATUS:
        return None
    if reason == "FailedMount" and event.get("count", 1) < _MIN_FAILED_MOUNTS:
        return None
    if reason != "FailedCreate":
        return PendingReason(said, None, _MOUNT_SECONDS)
    # Each try has a new name in it.
    said = re.sub(r'^Error creating: (pods "[^"]*" is forbidden: )?', "", said)
    if "exceeded quota" in said:
        return PendingReason(f"the namespace's quota is used up: {said}", is_queue=True)
    remedies = {
        "PodSecurity": "Set kubernetes.runAsUser, and use kubernetes.volumes in place of mounts.",
        "must specify": "Give --memory and --cpus.",
    }
    remedy = next((remedy for sign, remedy in remedies.items() if sign in said), None)
    return PendingReason(
        f"the cluster refuses its pod: {said}", remedy, 0 if remedy else _CONFIGURATION_SECONDS
    )
