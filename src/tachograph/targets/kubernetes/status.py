"""Reads the status of Jobs and pods."""

from __future__ import annotations

import time
from datetime import datetime

from tachograph.cluster.api import Object
from tachograph.targets.kubernetes.names import RANK_ANNOTATION

OVERDUE_SECONDS = 120


def rank_of(pod: Object) -> int:
    return int(pod["metadata"].get("annotations", {}).get(RANK_ANNOTATION, 0))


def has_ended(pod: Object) -> bool:
    """Its sidecar too."""
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def is_held_open(pod: Object, container: str) -> bool:
    """That container has ended, but the cluster has added others, such as a mesh's proxy, that never do."""
    has_others = len(pod["spec"]["containers"]) > 1
    return has_others and not has_ended(pod) and state_of(pod, container, "terminated") is not None


def is_overdue(stamp: str | None) -> bool:
    due = unix_time(stamp)
    return due is not None and time.time() > due + OVERDUE_SECONDS


def is_forsaken(pod: Object) -> bool:
    """It should be gone by now, but its node does not answer. Its status then stays as it was."""
    return is_overdue(pod["metadata"].get("deletionTimestamp"))


def state_of(pod: Object, container: str, kind: str, when: str = "state") -> Object | None:
    """`kind` is waiting, running or terminated."""
    statuses = [*pod["status"].get("initContainerStatuses", ()), *pod["status"].get("containerStatuses", ())]
    return next((found.get(when, {}).get(kind) for found in statuses if found["name"] == container), None)


def has_run(pod: Object, container: str) -> bool:
    return any(state_of(pod, container, kind) is not None for kind in ("running", "terminated"))


def condition(subject: Object, *kinds: str, status: str = "True") -> Object | None:
    conditions = subject.get("status", {}).get("conditions", ())
    return next((found for found in conditions if found["type"] in kinds and found["status"] == status), None)


def outcome_of(job: Object, rank: int) -> str | None:
    """How the Job has counted that rank, if it will make no other pod for it."""
    for outcome in ("completed", "failed"):
        for span in filter(None, job["status"].get(f"{outcome}Indexes", "").split(",")):
            if int(span.split("-")[0]) <= rank <= int(span.split("-")[-1]):
                return outcome
    is_over = condition(job, "Failed", "FailureTarget") or "deletionTimestamp" in job["metadata"]
    return "abandoned" if is_over else None


def unix_time(stamp: str | None) -> float | None:
    return datetime.fromisoformat(stamp.replace("Z", "+00:00")).timestamp() if stamp else None
