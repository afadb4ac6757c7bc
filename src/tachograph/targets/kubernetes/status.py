"""Reads the status of Jobs and pods."""

from __future__ import annotations

import time
from datetime import datetime
from enum import Enum, auto

from tachograph.cluster.api import Object
from tachograph.targets.kubernetes.names import RANK_ANNOTATION

OVERDUE_SECONDS = 120  # after which a node that has not reported is taken to be dead


class RankOutcome(Enum):
    """How a Job has counted one of its ranks."""

    COMPLETED = auto()
    FAILED = auto()
    ABANDONED = auto()  # the Job ended first


def rank_of(pod: Object) -> int:
    return int(pod["metadata"].get("annotations", {}).get(RANK_ANNOTATION, 0))


def has_ended(pod: Object) -> bool:
    """Whether the whole pod has ended, with its sidecar."""
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def is_held_open(pod: Object, container: str) -> bool:
    """Whether that container has ended while others that the cluster added, such as a proxy, run on."""
    has_others = len(pod["spec"]["containers"]) > 1
    return has_others and not has_ended(pod) and state_of(pod, container, "terminated") is not None


def is_overdue(stamp: str | None) -> bool:
    due = unix_time(stamp)
    return due is not None and time.time() > due + OVERDUE_SECONDS


def is_stuck_terminating(pod: Object) -> bool:
    """Whether a pod should be gone by now. When its node does not answer, its status stays as it was."""
    return is_overdue(pod["metadata"].get("deletionTimestamp"))


def state_of(pod: Object, container: str, kind: str, when: str = "state") -> Object | None:
    """A container's state, if it is of that `kind`: waiting, running or terminated."""
    statuses = [*pod["status"].get("initContainerStatuses", ()), *pod["status"].get("containerStatuses", ())]
    return next((found.get(when, {}).get(kind) for found in statuses if found["name"] == container), None)


def has_run(pod: Object, container: str) -> bool:
    return any(state_of(pod, container, kind) is not None for kind in ("running", "terminated"))


def condition(subject: Object, *kinds: str, status: str = "True") -> Object | None:
    conditions = subject.get("status", {}).get("conditions", ())
    return next((found for found in conditions if found["type"] in kinds and found["status"] == status), None)


def outcome_of(job: Object, rank: int) -> RankOutcome | None:
    """How the Job has counted that rank, if it will make no other pod for it."""
    for key, outcome in (("completedIndexes", RankOutcome.COMPLETED), ("failedIndexes", RankOutcome.FAILED)):
        for span in filter(None, job["status"].get(key, "").split(",")):
            if int(span.split("-")[0]) <= rank <= int(span.split("-")[-1]):
                return outcome
    is_over = condition(job, "Failed", "FailureTarget") or "deletionTimestamp" in job["metadata"]
    return RankOutcome.ABANDONED if is_over else None


def unix_time(stamp: str | None) -> float | None:
    return datetime.fromisoformat(stamp.replace("Z", "+00:00")).timestamp() if stamp else None
