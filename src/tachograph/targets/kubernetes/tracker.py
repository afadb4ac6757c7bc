"""Keeps the copy of a run up to date with its Job, its pods and their sidecars' logs."""

from __future__ import annotations

import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tachograph.cluster.api import Object
from tachograph.common.log import warn
from tachograph.record import launchers
from tachograph.record.placement import Placement
from tachograph.targets.kubernetes import status
from tachograph.targets.kubernetes.logs import Logs
from tachograph.targets.kubernetes.names import JOB, SIDECAR
from tachograph.targets.kubernetes.namespace import Namespace, named, of_job
from tachograph.targets.kubernetes.pending_reasons import PendingReason, pending_reason_of
from tachograph.targets.kubernetes.pod_copy import PodCopy
from tachograph.targets.kubernetes.termination import termination_of
from tachograph.targets.kubernetes.watch import Watch

_MAX_READS_AT_ONCE = 8
_EXPLAINING_SECONDS = 1
_MAX_EXPLAINED_PODS = 3  # those of one Job mostly wait for one reason
# A log that cannot be read is told of after the first of these, and given up after the second.
_LOG_WARNING_SECONDS, _LOG_TIMEOUT_SECONDS = 10, 120


class Tracker:
    """What is known of one Job and its pods, as of the last `update`."""

    def __init__(self, namespace: Namespace, placement: Placement) -> None:
        self._namespace, self.name = namespace, placement.state["name"]
        self.copies = [PodCopy(placement, rank) for rank in range(placement.state["nodes"])]
        self._placement, state = placement, placement.state
        is_collected = state["outputs"] and not state["kubernetes"]["record_claim"]
        self.awaits_collection = bool(is_collected and not state.get("was_collected"))
        self.was_in_touch = False
        self.job: Object | None = None
        self.pods: dict[int, Object] = {}  # by rank
        self.pending_reasons: dict[int, PendingReason] = {}
        self._last_seen: dict[int, Object] = {}
        self._watches: tuple[Watch, Watch] | None = None
        self._explained_at = 0.0
        self._told: set[str] = set()
        self._closed = threading.Event()
        self._logs = Logs(namespace, self._closed)
        self._lock = threading.Lock()

    @property
    def open_copies(self) -> list[PodCopy]:
        return [copy for copy in self.copies if not copy.notes.is_closed]

    def update(self, follow: bool) -> None:
        """Reads the cluster's news. To `follow` is to keep connections open, and to say why pods wait."""
        with self._lock:
            # Asked before looking, since the launch may finish in between.
            is_being_sent = not self._placement.state.get("is_submitted") and launchers.pids(
                self._placement.run_folder
            )
            self._look(follow)
            copies = self.open_copies
            if follow and any(map(self._is_gone, copies)):
                self._look(follow=False)  # two watches need not be in step
            if is_being_sent and not self.job:
                return
            self._explain(copies, follow)
            with ThreadPoolExecutor(_MAX_READS_AT_ONCE) as pool:
                list(pool.map(lambda copy: self._update(copy, follow), copies))
            self._report_failures(follow)
            self.was_in_touch = True

    def give_up(self) -> None:
        """Closes the copies of pods that are being deleted, or will never be made."""
        for copy in self.open_copies:
            self._close(copy)

    def close(self) -> None:
        self._closed.set()

    def _look(self, follow: bool) -> None:
        space, departed = self._namespace, []
        if follow:
            self._watches = jobs, pods = self._watches or (
                Watch(space.api, space.path("Job"), named(self.name), self._closed),
                Watch(space.api, space.path("Pod"), of_job(self.name), self._closed),
            )
            if error := jobs.error or pods.error:
                raise error
            self.job, present = next(iter(jobs.items), None), pods.items
            departed = list(pods.departed.values())
        else:
            self.job, present = space.job(self.name), space.pods(self.name)
        self.pods = _by_rank(present)
        self._last_seen |= _by_rank(departed) | self.pods

    def _is_gone(self, copy: PodCopy) -> bool:
        return copy.rank not in self.pods and not (self.job and not status.outcome_of(self.job, copy.rank))

    def _explain(self, copies: list[PodCopy], follow: bool) -> None:
        waiting = [
            copy.rank
            for copy in copies
            if not self._is_gone(copy)
            and not ((pod := self.pods.get(copy.rank)) and status.has_run(pod, JOB))
        ]
        self.pending_reasons = {
            rank: found for rank, found in self.pending_reasons.items() if rank in waiting
        }
        if not self.job or (follow and time.monotonic() - self._explained_at < _EXPLAINING_SECONDS):
            return
        self._explained_at = time.monotonic()
        each = (
            (rank, pending_reason_of(self._namespace, self.job, self.pods.get(rank)))
            for rank in waiting[:_MAX_EXPLAINED_PODS]
        )
        self.pending_reasons = {rank: found for rank, found in each if found}
        for rank, pending_reason in self.pending_reasons.items():
            if follow and pending_reason.max_seconds:
                who = f"rank {rank}" if len(self.copies) > 1 else "the job"
                self._tell(pending_reason.text, f"{who} is waiting: {pending_reason.sentence}")

    def _tell(self, topic: str, text: str) -> None:
        if topic not in self._told:
            self._told.add(topic)
            warn("".join(letter if letter.isprintable() else " " for letter in text))

    def _update(self, copy: PodCopy, follow: bool) -> None:
        pod, notes = self.pods.get(copy.rank), copy.notes
        if pod and (notes.uid, notes.node) != (pod["metadata"]["uid"], pod["spec"].get("nodeName")):
            copy.see(pod)
        if self._is_gone(copy):
            self._logs.drain(copy)
            self._close(copy)
        elif pod and status.has_ended(pod):
            self._finish(copy, pod, follow)
        elif pod and status.is_stuck_terminating(pod) and status.condition(pod, "DisruptionTarget"):
            self._logs.failures.pop(copy.rank, None)
            self._close(copy)
        elif pod and status.has_run(pod, SIDECAR):
            (self._logs.stream if follow else self._logs.read)(copy, pod)
            if status.is_held_open(pod, JOB):
                self._finish_held(copy, pod, follow)
        if not notes.has_record and not copy.notes.termination:
            pending_reason = self.pending_reasons.get(copy.rank)
            reason = pending_reason.sentence if pending_reason else "its pod has not started yet."
            pending = None if pod and status.has_run(pod, JOB) else reason
            if pending != notes.pending or not follow:  # which also brings the time of waiting up to date
                with copy.changing() as notes:
                    notes.pending = pending

    def _finish(self, copy: PodCopy, pod: Object, follow: bool) -> None:
        if copy.notes.has_last_line:
            self._logs.failures.pop(copy.rank, None)
        else:
            self._logs.read(copy, pod)
        failure = self._logs.failures.get(copy.rank)
        if failure and failure.error.is_transient and follow and failure.seconds > _LOG_TIMEOUT_SECONDS:
            self._logs.failures.pop(copy.rank, None)
            failure = None
        self._close(copy, str(failure.error) if failure else None)

    def _finish_held(self, copy: PodCopy, pod: Object, follow: bool) -> None:
        ended = status.state_of(pod, JOB, "terminated") or {}
        if copy.notes.has_last_line:
            if self.awaits_collection:
                return
        elif not status.is_overdue(ended.get("finishedAt")):
            return
        self._finish(copy, pod, follow)
        others = ", ".join(it["name"] for it in pod["spec"]["containers"] if it["name"] != JOB)
        self._tell(
            "held",
            f"the job has ended, but its pod keeps what it was given for as long as {others} runs: "
            f"`tacho rm {self._placement.run_id}` or `kubectl delete job {self.name}` frees it",
        )

    def _close(self, copy: PodCopy, log_error: str | None = None) -> None:
        copy.end(
            termination_of(self._namespace, self.job, self._last_seen.get(copy.rank), copy.rank), log_error
        )

    def _report_failures(self, follow: bool) -> None:
        """Tells of logs that cannot be read. One silent node is no reason to give up on the others."""
        for rank, failure in list(self._logs.failures.items()):
            error = failure.error
            if not error.is_transient:
                self._logs.failures.pop(rank, None)
                raise error
            if not follow or failure.seconds > _LOG_WARNING_SECONDS:
                self._tell(
                    f"log {rank}", f"the log of {self.copies[rank].host} cannot be read for now: {error}"
                )
                with self.copies[rank].changing() as notes:
                    notes.log_error = str(error)


def _by_rank(pods: list[Object]) -> dict[int, Object]:
    """The newest pod of each rank."""
    return {
        status.rank_of(pod): pod for pod in sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"])
    }
