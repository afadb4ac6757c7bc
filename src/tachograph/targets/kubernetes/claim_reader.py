"""Reads the volume claim of a job that has ended, through a pod that is started for the purpose."""

from __future__ import annotations

import shutil
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from tachograph.common.errors import TachoError
from tachograph.common.log import warn
from tachograph.job.kubernetes import Kubernetes
from tachograph.job.spec import Job
from tachograph.record import layout
from tachograph.record.placement import Placement
from tachograph.targets.kubernetes import manifests, status
from tachograph.targets.kubernetes.exec_session import ExecSession
from tachograph.targets.kubernetes.names import SIDECAR, new_name
from tachograph.targets.kubernetes.namespace import Namespace
from tachograph.targets.kubernetes.pending_reasons import pending_reason_of
from tachograph.targets.kubernetes.pod_copy import PodCopy
from tachograph.targets.protocol import mirror
from tachograph.targets.protocol.pod_log import CLAIM

_START_SECONDS = 180
_POLL_SECONDS = 0.3


@contextmanager
def open_claim(namespace: Namespace, placement: Placement) -> Iterator[ExecSession]:
    state = placement.state
    job = Job("read", name="reader", image=state["image"], kubernetes=Kubernetes(**state["kubernetes"]))
    name = new_name("reader")
    warn(f"starting a pod to read the claim {job.kubernetes.record_claim}")
    try:
        namespace.submit(manifests.of_reader(job, name, placement.run_id))
        with closing(ExecSession(namespace, _started_pod(namespace, name), CLAIM)) as session:
            yield session
    finally:
        namespace.discard(name)


def _started_pod(namespace: Namespace, name: str) -> str:
    began = time.monotonic()
    while True:
        time.sleep(_POLL_SECONDS)
        job, pod = namespace.job(name), next(iter(namespace.pods(name)), None)
        if pod and status.state_of(pod, SIDECAR, "running") is not None:
            return str(pod["metadata"]["name"])
        pending_reason = pending_reason_of(namespace, job, pod) if job else None
        max_seconds = min(pending_reason.max_seconds, _START_SECONDS) if pending_reason else _START_SECONDS
        if not job or time.monotonic() - began > max_seconds:
            reason = f": {pending_reason.text}" if pending_reason else " in time"
            raise TachoError(f"the pod that reads the claim did not start{reason}")


def fill_gaps(session: ExecSession, placement: Placement, copies: list[PodCopy]) -> None:
    wanted = {copy.name for copy in copies}
    # The others are whole already.
    known = {
        name: size
        for name, size in mirror.sizes(placement.run_folder).items()
        if name.partition("/")[0] not in wanted
    }
    arrived = set()
    for message in session.call({"verb": "pull", "run": placement.run_id, "known": known, "wait_seconds": 0}):
        if (recorder := message.fields.get("file", "").partition("/")[0]) in wanted:
            mirror.apply(placement, [message])
            arrived.add(recorder)
    for copy in copies:
        if copy.name in arrived:
            with copy.changing() as notes:
                notes.gaps, notes.has_record, notes.has_last_line = [], True, True
    # It was made for files that only grow at their ends.
    shutil.rmtree(placement.run_folder / layout.INDEX, ignore_errors=True)
