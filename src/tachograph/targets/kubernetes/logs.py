"""Reads the sidecars' logs into the copies of their records."""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from typing import NamedTuple

from tachograph.cluster.api import ApiError, Object
from tachograph.targets.kubernetes import status
from tachograph.targets.kubernetes.names import SIDECAR
from tachograph.targets.kubernetes.namespace import Namespace
from tachograph.targets.kubernetes.pod_copy import PodCopy
from tachograph.targets.protocol.pod_log import PodLogLine

_SILENCE_SECONDS = 60
_RETRY_SECONDS = 1
_DRAINING_SECONDS = 10
_OVERLAP_SECONDS = 2  # with what has been read, since the query is in whole seconds


class LogReadFailure(NamedTuple):
    """A spell in which a pod's log cannot be read."""

    since: float
    error: ApiError  # the latest

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.since


class Logs:
    """The readers of one Job's sidecar logs."""

    def __init__(self, namespace: Namespace, closed: threading.Event) -> None:
        self._namespace, self._closed = namespace, closed
        self._streams: dict[str, threading.Thread] = {}  # by the pod's uid
        self.failures: dict[int, LogReadFailure] = {}  # by rank, while its log cannot be read

    def stream(self, copy: PodCopy, pod: Object) -> None:
        """Follows a pod's log in the background. A stream that has ended is opened again by the next call."""

        def follow() -> None:
            with suppress(OSError):  # the run has been removed
                self.read(copy, pod, follow=True)
            self._closed.wait(_RETRY_SECONDS)

        uid = pod["metadata"]["uid"]
        if uid not in self._streams or not self._streams[uid].is_alive():
            self._streams[uid] = threading.Thread(target=follow, daemon=True)
            self._streams[uid].start()

    def drain(self, copy: PodCopy) -> None:
        """Waits for the last lines of a pod that is gone, which may still be on their way."""
        if stream := self._streams.get(copy.notes.uid or ""):
            stream.join(_DRAINING_SECONDS)

    def read(self, copy: PodCopy, pod: Object, follow: bool = False) -> None:
        notes, is_open = copy.notes, False
        query: Object = {"container": SIDECAR, "follow": follow}
        # The node's clock may have been set back, so the last reading starts from the top.
        if notes.sent_at and not status.has_ended(pod):
            query["sinceTime"] = time.strftime(
                "%Y-%m-%dT%H:%M:%SZ", time.gmtime(notes.sent_at - _OVERLAP_SECONDS)
            )
        path = f"{self._namespace.path('Pod')}/{pod['metadata']['name']}/log"
        try:
            with self._namespace.api.stream(path, _SILENCE_SECONDS, **query) as log:
                is_open = True
                self.failures.pop(copy.rank, None)
                for line in filter(None, map(PodLogLine.decode, log)):
                    if self._closed.is_set():
                        return
                    if line.sender != notes.sender or line.number > notes.number:
                        copy.take(line)
        except ApiError as error:
            if error.status in (400, 404):  # it has no log, yet or any more
                self.failures.pop(copy.rank, None)
            elif not (follow and is_open):
                earlier = self.failures.get(copy.rank)
                self.failures[copy.rank] = LogReadFailure(
                    earlier.since if earlier else time.monotonic(), error
                )
