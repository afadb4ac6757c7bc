"""A run that has been sent to a cluster."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

from tachograph.cluster.api import ApiError, Object
from tachograph.common.errors import TachoError
from tachograph.common.log import warn
from tachograph.record.events import StartFailed, StopRequested
from tachograph.record.placement import Placement
from tachograph.targets.base import RemoteRequest, Unreachable
from tachograph.targets.kubernetes import claim_reader, status
from tachograph.targets.kubernetes.exec_session import ExecSession
from tachograph.targets.kubernetes.names import JOB, SIDECAR
from tachograph.targets.kubernetes.namespace import Namespace, explained, may_be_transient
from tachograph.targets.kubernetes.output_collector import OutputCollector
from tachograph.targets.kubernetes.pod_spec import GRACE_SECONDS
from tachograph.targets.kubernetes.termination import Termination
from tachograph.targets.kubernetes.tracker import Tracker
from tachograph.targets.protocol import outputs
from tachograph.targets.protocol.pod_log import CLAIM

_POLL_SECONDS = 0.1
_MAX_EXECS_AT_ONCE = 256  # ranks wait for each other, so all should be asked together
_REFUSAL_SECONDS = 120  # a restarting API server refuses everyone for a while
_LOG_OPENING_SECONDS = 1
_DELETION_SECONDS = GRACE_SECONDS + 10  # the pods' grace, and time for the cluster to report their end


class SentRun:
    """Follows, asks and stops one run's Job."""

    def __init__(self, namespace: Namespace, placement: Placement) -> None:
        self._namespace, self.placement = namespace, placement
        self.tracker = Tracker(namespace, placement)
        self._collector = OutputCollector(namespace)
        self._has_tried_the_claim = False
        self._refused_since: float | None = None

    def pull(self, wait_seconds: float) -> bool:
        time.sleep(wait_seconds)
        self._update(follow=wait_seconds > 0)
        self._collect_outputs()
        waiting = self.tracker.open_copies
        if waiting and all(copy.notes.pending for copy in waiting) and (failed := self._failed_ranks()):
            self._abandon(failed[0])
            waiting = []
        if not waiting:
            self.fill_gaps()
            self.tracker.close()
        return bool(waiting)

    def _update(self, follow: bool) -> None:
        """Updates the tracker. For a while, a refusal of what was allowed before is taken for an outage."""
        since, self._refused_since = self._refused_since or time.monotonic(), None
        try:
            self.tracker.update(follow)
        except ApiError as error:
            if self.tracker.was_in_touch and may_be_transient(error) and not error.is_transient:
                self._refused_since = since
                if time.monotonic() - since < _REFUSAL_SECONDS:
                    raise Unreachable(str(explained(error))) from None
            raise

    def _failed_ranks(self) -> list[int]:
        terminations = {copy.rank: copy.notes.termination for copy in self.tracker.copies}
        return [
            rank
            for rank, termination in terminations.items()
            if termination and Termination(*termination).exit_code != 0
        ]

    def _abandon(self, failed_rank: int) -> None:
        """Withdraws the ranks that have not started, which would take GPUs only to wait for a failed one."""
        self._namespace.delete(self.tracker.name)
        for copy in self.tracker.open_copies:
            copy.end(Termination(not_started="it was withdrawn", failed_rank=failed_rank))

    def fill_gaps(self) -> None:
        claim = self.placement.state["kubernetes"]["record_claim"]
        every = ((copy, copy.notes) for copy in self.tracker.copies)
        lacking = [
            copy
            for copy, notes in every
            if notes.gaps or not (notes.has_last_line or copy.recording.has(StartFailed, StopRequested))
        ]
        if claim and lacking and not self._has_tried_the_claim:
            self._has_tried_the_claim = True
            try:
                with claim_reader.open_claim(self._namespace, self.placement) as session:
                    claim_reader.fill_gaps(session, self.placement, lacking)
                self.placement.state["is_cut_short"] = False
            except TachoError as error:
                self.placement.state["is_cut_short"] = True
                run = self.placement.run_id
                warn(f"{error}. The record is on {claim}, in tachograph/runs/{run}: try `tacho fetch {run}`.")

    def _running_pods(self) -> dict[int, Object]:
        """The running pods, by rank. A pod's record can be here before its status says that it runs."""
        return {
            rank: pod
            for rank, pod in self.tracker.pods.items()
            if status.has_run(pod, JOB) or self.tracker.copies[rank].notes.has_record
            if not status.has_ended(pod) and not self.tracker.copies[rank].notes.is_closed
        }

    def ask(self, request: RemoteRequest) -> list[Any]:
        self.tracker.update(follow=False)
        copies = self.tracker.copies
        pods = [
            pod["metadata"]["name"]
            for rank, pod in self._running_pods().items()
            if request.get("node") in (None, copies[rank].host) and not copies[rank].notes.has_last_line
        ]
        # memray must share the job's files. All else is kept out of the job's memory limit.
        container = JOB if (request.get("window") or {}).get("exact") else SIDECAR

        def answers(pod: str) -> list[Any] | TachoError:
            try:
                with closing(ExecSession(self._namespace, pod, container=container)) as session:
                    replies = session.call({"verb": "ask", "run": self.placement.run_id, "request": request})
                    return [fields["answer"] for fields, _ in replies]
            except TachoError as error:
                return explained(error) if isinstance(error, ApiError) else error

        with ThreadPoolExecutor(_MAX_EXECS_AT_ONCE) as pool:
            each = list(pool.map(answers, pods))
        errors = [found for found in each if isinstance(found, TachoError)]
        if errors and (len(errors) == len(each) or request["kind"] == "stop"):
            raise errors[0]
        if errors and request.get("pid") is None and request.get("pattern") is None:
            warn(f"{len(errors)} of {len(each)} nodes did not answer: {errors[0]}")
        return [answer for found in each if isinstance(found, list) for answer in found]

    def stop(self, grace: float) -> bool:
        """Stops the job and deletes its Job.

        The record is read to its end first, as it goes with the pods.
        """
        try:
            self.tracker.update(follow=False)
        except ApiError as error:
            if self.tracker.job is None:
                raise
            warn(f"the end of the record may be lost: {error}")
        was_running = bool(self.tracker.open_copies)
        for copy in self.tracker.open_copies:
            with copy.changing() as notes:
                notes.stop_grace = grace
        try:
            if any(self.ask({"kind": "stop", "grace": grace})) or self.placement.state["outputs"]:
                self._follow_while(lambda: bool(self._running_pods()), GRACE_SECONDS)
        except TachoError as error:
            warn(f"{error}. Its pods are deleted instead, which gives it {GRACE_SECONDS} s to end")
            self._follow_while(lambda: True, _LOG_OPENING_SECONDS)  # to be reading their logs when they go
        self._namespace.delete(self.tracker.name)
        self._follow_while(lambda: bool(self._running_pods()), _DELETION_SECONDS)
        self.tracker.give_up()
        self.fill_gaps()
        self._namespace.discard(self.tracker.name)
        self.placement.is_complete = True
        self.placement.save()
        return was_running

    def _follow_while(self, condition: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while condition() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            try:
                self.tracker.update(follow=True)
            except ApiError as error:
                if not error.is_transient:
                    return
            self._collect_outputs()

    def _collect_outputs(self) -> None:
        pod = self.tracker.awaits_collection and self._running_pods().get(0)
        if pod and self.tracker.copies[0].notes.has_last_line:
            self.tracker.awaits_collection = not self._collector.attempt(
                pod["metadata"]["name"], self.placement
            )

    def fetch_outputs(self) -> None:
        state = self.placement.state
        has_claim = state["kubernetes"]["record_claim"]
        if not self.placement.is_complete:
            self.tracker.update(follow=False)
        for pod in [] if self.placement.is_complete else self._running_pods().values():
            flags = [CLAIM] if has_claim else []
            return self._fetch(ExecSession(self._namespace, pod["metadata"]["name"], *flags))
        if has_claim:
            with claim_reader.open_claim(self._namespace, self.placement) as session:
                return self._fetch(session)
        if not state.get("was_collected"):
            warn("with no kubernetes.recordClaim, there are outputs only while the pod is running")
        return None

    def _fetch(self, session: ExecSession) -> None:
        with closing(session):
            outputs.fetch(session.call, self.placement)
