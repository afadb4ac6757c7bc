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
from tachograph.targets.base import Request, Unreachable
from tachograph.targets.kubernetes import claim_reader, status
from tachograph.targets.kubernetes.collection import Collection
from tachograph.targets.kubernetes.names import JOB, SIDECAR
from tachograph.targets.kubernetes.namespace import Namespace, explained, may_pass
from tachograph.targets.kubernetes.pod_spec import GRACE_SECONDS
from tachograph.targets.kubernetes.termination import Termination
from tachograph.targets.kubernetes.tracker import Tracker
from tachograph.targets.kubernetes.visit import Visit
from tachograph.targets.protocol import outputs
from tachograph.targets.protocol.pod_log import CLAIM

_POLL_SECONDS = 0.1
_AT_ONCE = 256
_REFUSAL_SECONDS = 120


class SentRun:
    def __init__(self, namespace: Namespace, placement: Placement) -> None:
        self._namespace, self.placement = namespace, placement
        self.tracker = Tracker(namespace, placement)
        self._collection = Collection(namespace)
        self._has_tried_the_claim = False
        self._refused_since: float | None = None

    def pull(self, patience: float) -> bool:
        time.sleep(patience)
        self._update(follow=patience > 0)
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
        """A refusal of what was allowed before is taken for an outage, for a while."""
        since, self._refused_since = self._refused_since or time.monotonic(), None
        try:
            self.tracker.update(follow)
        except ApiError as error:
            if self.tracker.was_in_touch and may_pass(error) and not error.is_passing:
                self._refused_since = since
                if time.monotonic() - since < _REFUSAL_SECONDS:
                    raise Unreachable(str(explained(error))) from None
            raise

    def _failed_ranks(self) -> list[int]:
        fates = {copy.rank: copy.notes.fate for copy in self.tracker.copies}
        return [rank for rank, fate in fates.items() if fate and Termination(*fate).exit_code != 0]

    def _abandon(self, failed_rank: int) -> None:
        """The rest would take their GPUs only to wait for a node that has gone."""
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
                with claim_reader.visit_claim(self._namespace, self.placement) as visit:
                    claim_reader.fill_gaps(visit, self.placement, lacking)
                self.placement.state["is_cut_short"] = False
            except TachoError as error:
                self.placement.state["is_cut_short"] = True
                run = self.placement.run_id
                warn(f"{error}. The record is on {claim}, in tachograph/runs/{run}: try `tacho fetch {run}`.")

    def _running_pods(self) -> dict[int, Object]:
        """A pod's record can be here before its status says that it runs."""
        return {
            rank: pod
            for rank, pod in self.tracker.pods.items()
            if status.has_run(pod, JOB) or self.tracker.copies[rank].notes.has_record
            if not status.has_ended(pod) and not self.tracker.copies[rank].notes.is_closed
        }

    def ask(self, request: Request) -> list[Any]:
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
                with closing(Visit(self._namespace, pod, container=container)) as visit:
                    replies = visit.call({"verb": "ask", "run": self.placement.run_id, "request": request})
                    return [fields["answer"] for fields, _ in replies]
            except TachoError as error:
                return explained(error) if isinstance(error, ApiError) else error

        with ThreadPoolExecutor(_AT_ONCE) as pool:
            each = list(pool.map(answers, pods))
        errors = [found for found in each if isinstance(found, TachoError)]
        if errors and (len(errors) == len(each) or request["kind"] == "stop"):
            raise errors[0]
        if errors and request.get("pid") is None and request.get("pattern") is None:
            warn(f"{len(errors)} of {len(each)} nodes did not answer: {errors[0]}")
        return [answer for found in each if isinstance(found, list) for answer in found]

    def stop(self, grace: float) -> bool:
        """The record is read to its end first, since it goes with the pods."""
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
            self._follow_while(lambda: True, 1)  # so as to be reading their logs when they go
        self._namespace.delete(self.tracker.name)
        self._follow_while(lambda: bool(self._running_pods()), GRACE_SECONDS + 10)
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
                if not error.is_passing:
                    return
            self._collect_outputs()

    def _collect_outputs(self) -> None:
        pod = self.tracker.awaits_collection and self._running_pods().get(0)
        if pod and self.tracker.copies[0].notes.has_last_line:
            self.tracker.awaits_collection = not self._collection.attempt(
                pod["metadata"]["name"], self.placement
            )

    def fetch_outputs(self) -> None:
        state = self.placement.state
        has_claim = state["kubernetes"]["record_claim"]
        if not self.placement.is_complete:
            self.tracker.update(follow=False)
        for pod in [] if self.placement.is_complete else self._running_pods().values():
            return self._fetch(Visit(self._namespace, pod["metadata"]["name"], *[CLAIM] * bool(has_claim)))
        if has_claim:
            with claim_reader.visit_claim(self._namespace, self.placement) as visit:
                return self._fetch(visit)
        if not state.get("was_collected"):
            warn("with no kubernetes.recordClaim, there are outputs only while the pod is running")
        return None

    def _fetch(self, visit: Visit) -> None:
        with closing(visit):
            outputs.fetch(visit.call, self.placement)
