"""What the cluster knows of how a pod ended, and the events that this adds to its record."""

from __future__ import annotations

import re
import signal
from contextlib import suppress
from typing import NamedTuple

from tachograph.cluster.api import ApiError, Object, amount_of
from tachograph.cluster.claims import STOPPED_REASON
from tachograph.common.errors import START_FAILED_CODE
from tachograph.record.events import (
    ContainerExited,
    Event,
    Evicted,
    PodFailed,
    SignalReceived,
    StartFailed,
    StoppedByAgent,
    StopRequested,
    TornDown,
)
from tachograph.record.run import Recording
from tachograph.recorder.post_mortem import last_moment
from tachograph.targets.kubernetes import status
from tachograph.targets.kubernetes.names import JOB
from tachograph.targets.kubernetes.namespace import Namespace
from tachograph.targets.kubernetes.pending_reasons import failure_to_start
from tachograph.targets.kubernetes.status import RankOutcome

_BY = "Kubernetes"
# Values of `Termination.eviction`. They are stored and compared, so their wording stays.
_PREEMPTED, _EVICTED_OR_PREEMPTED = "its pod was preempted", "its pod was evicted or preempted"
# By the reason of the pod's condition, or of an event about it.
_DISRUPTIONS = {
    **dict.fromkeys(("PreemptionByScheduler", "Preempted", "Preempting"), _PREEMPTED),
    **dict.fromkeys(
        ("DeletionByTaintManager", "TaintManagerEviction"), "its pod was evicted from a tainted node"
    ),
    **dict.fromkeys(("TerminationByKubelet", "Evicted"), "kubelet evicted its pod"),
    "EvictionByEvictionAPI": "its pod was evicted, as when a node is drained",
    "DeletionByPodGC": "its node went away",
}
_PREEMPTED_ADVICE = "A pod of higher priority needed the room. Save checkpoints often, and start it again."
_MEMORY_ADVICE = (
    "Give --memory as much as it needs: pods that use more than they asked for are evicted first."
)
_DISK_ADVICE = "Write large files to one of kubernetes.volumes, and not to the pod's own disk."


class Termination(NamedTuple):
    """How a pod ended. It is stored as a list, so the fields keep their order."""

    exit_code: int | None = None
    oom_killed: bool = False
    finished_at: float | None = None
    memory_limit: int | None = None
    not_started: str | None = None  # the reason
    eviction: str | None = None  # likewise
    detail: str | None = None
    over_share: str | None = None  # what the node's agent said
    failed_rank: int | None = None  # because of which the Job ended this pod
    is_counted_as_failed: bool = False  # by the Job, which knows no more than that


def termination_of(namespace: Namespace, job: Object | None, pod: Object | None, rank: int) -> Termination:
    """How a rank's pod ended. `pod` is as it was last seen, if it ever was."""
    termination = _of_container(pod) if pod else Termination()
    if pod and (disruption := status.condition(pod, "DisruptionTarget") or _refusal(pod)):
        said = pod["status"].get("message") or disruption.get("message")
        if disruption.get("reason") not in _DISRUPTIONS and not status.condition(pod, "DisruptionTarget"):
            return termination._replace(not_started=f"the node refused its pod: {said}")
        reason = _DISRUPTIONS.get(disruption.get("reason", ""), "its pod was evicted")
        return termination._replace(eviction=reason, detail=said)
    is_over = pod and (status.has_ended(pod) or status.is_held_open(pod, JOB))
    if pod and is_over and "deletionTimestamp" not in pod["metadata"]:
        if termination.exit_code and pod["spec"].get("resourceClaims"):
            stops = _events(namespace, pod["metadata"]["name"], STOPPED_REASON)
            return termination._replace(over_share=stops[-1]["message"] if stops else None)
        return termination
    return _of_deleted(namespace, job, rank, termination)


def _refusal(pod: Object) -> Object | None:
    """The pod's status, if kubelet gave a reason there for ending the whole pod."""
    return pod["status"] if status.has_ended(pod) and pod["status"].get("reason") else None


def _of_container(pod: Object) -> Termination:
    ended = status.state_of(pod, JOB, "terminated")
    if not ended or ended.get("reason") == "ContainerStatusUnknown":  # whose exit code is made up
        return Termination()
    (container,) = (it for it in pod["spec"]["containers"] if it["name"] == JOB)
    limit = container.get("resources", {}).get("limits", {}).get("memory")
    has_failed_early = ended.get("reason") == "StartError" or ended["exitCode"] == START_FAILED_CODE
    return Termination(
        exit_code=ended["exitCode"],
        oom_killed=ended.get("reason") == "OOMKilled",
        finished_at=status.unix_time(ended.get("finishedAt")),
        memory_limit=amount_of(limit) if limit else None,
        not_started=failure_to_start(ended) if has_failed_early else None,
    )


def _of_deleted(namespace: Namespace, job: Object | None, rank: int, termination: Termination) -> Termination:
    if job is None or "deletionTimestamp" in job["metadata"]:
        return (
            termination._replace(eviction="its Job was deleted")
            if termination.exit_code is not None
            else termination
        )
    failure = (status.condition(job, "FailureTarget", "Failed") or {}).get("message", "")
    disrupted = re.search(r"Pod \S+/(\S+-(\d+)-\w+) has condition DisruptionTarget", failure)
    outcome = status.outcome_of(job, rank)
    if disrupted and int(disrupted[2]) == rank:
        for event in _events(namespace, disrupted[1], *_DISRUPTIONS)[-1:]:
            return termination._replace(eviction=_DISRUPTIONS[event["reason"]], detail=event.get("message"))
        detail = "The Job marks its pod as disrupted. The pod is gone, and with it the reason."
        return termination._replace(eviction=_EVICTED_OR_PREEMPTED, detail=detail)
    if disrupted and outcome is not RankOutcome.COMPLETED:
        return termination._replace(failed_rank=int(disrupted[2]))
    if termination.exit_code is not None:
        return termination._replace(eviction="its pod was deleted")
    if outcome is RankOutcome.COMPLETED:
        return termination._replace(exit_code=0)
    return termination._replace(is_counted_as_failed=outcome is RankOutcome.FAILED)


def _events(namespace: Namespace, pod: str, *reasons: str) -> list[Object]:
    with suppress(ApiError):
        return [event for event in namespace.events({"name": pod}) if event.get("reason") in reasons]
    return []


def events_of(
    termination: Termination, recording: Recording, has_record: bool, stop_grace: float | None
) -> list[Event]:
    ending = recording.ending
    time = last_moment(recording)
    if termination.finished_at is not None:
        time = max(time, termination.finished_at - recording.started_at)
    found: list[Event] = []
    if termination.not_started and not has_record and termination.failed_rank is None:
        return [StartFailed(time=time, reason=termination.not_started)]
    if termination.exit_code is not None:
        found.append(
            ContainerExited(
                time=time,
                status=termination.exit_code,
                oom_killed=termination.oom_killed,
                memory_limit=termination.memory_limit,
                by=_BY,
            )
        )
    # A job that had ended by itself owes nothing to what was then done to its pod.
    was_told = any(event.number == signal.SIGTERM for event in recording.events_of(SignalReceived))
    if was_told or not (ending or termination.oom_killed):
        if stop_grace is not None:
            found.append(StopRequested(time=ending.time if ending else time, grace=stop_grace))
        elif termination.eviction:
            found.append(
                Evicted(
                    time=time,
                    reason=termination.eviction,
                    detail=termination.detail,
                    advice=_advice(termination),
                    by=_BY,
                )
            )
        elif termination.failed_rank is not None:
            found.append(TornDown(time=time, rank=termination.failed_rank))
        elif termination.is_counted_as_failed:
            found.append(PodFailed(time=time))
    if termination.over_share:
        found.append(StoppedByAgent(time=time, text=termination.over_share))
    return found


def _advice(termination: Termination) -> str | None:
    if termination.eviction in (_PREEMPTED, _EVICTED_OR_PREEMPTED):
        return _PREEMPTED_ADVICE
    signs = {"preempt": _PREEMPTED_ADVICE, "resource: memory": _MEMORY_ADVICE, "ephemeral": _DISK_ADVICE}
    return next((advice for sign, advice in signs.items() if sign in (termination.detail or "")), None)
