"""The sidecar. It outlives a kill of the job's container, and carries the record out through its own log."""

from __future__ import annotations

import signal
import threading
import time
from contextlib import suppress

from tachograph.common.units import MIB
from tachograph.heap.watcher import read_heaps
from tachograph.record import layout, locks, machine
from tachograph.record.event_log import append_event, read_events
from tachograph.record.events import Event, JobExited, JobStarted
from tachograph.record.run import Recording, StoredRun
from tachograph.recorder import post_mortem
from tachograph.remote.pod.checkpoint import checkpoint_pieces
from tachograph.remote.pod.feed import PIECE_BYTES, Feed
from tachograph.remote.pod.log_rotation import LogRotation
from tachograph.remote.pod.shared_folder import Pod, in_background
from tachograph.system import linux
from tachograph.targets.protocol.pod_log import COLLECTION_SECONDS

_POLL_SECONDS, _HEAP_POLL_SECONDS = 0.2, 0.1
# Together with a rotation of the log, these fit into the pod's grace period.
_DYING_SECONDS, _SENDING_SECONDS, _THREAD_JOIN_SECONDS = 10, 20, 10
# No kubelet rotates a smaller log.
_SAFE_BYTES = MIB


def main(root: str) -> None:
    """Runs the sidecar. SIGTERM, which comes once the job's container has ended, is blocked already."""
    linux.set_title("tacho-sidecar")
    pod = Pod(root)
    while not pod.has_record():
        if _is_asked_to_end(0) and not pod.has_record():
            return
        time.sleep(_POLL_SECONDS)
    has_run = Sidecar(pod).run()
    if has_run and pod.settings.job["outputs"] and not pod.home_on_claim:
        _await_collection(pod)
    signal.sigwait([signal.SIGTERM])  # or kubelet would start it again


class Sidecar:
    """Sends one pod's record as it grows, and completes it if the recorder is killed."""

    def __init__(self, pod: Pod) -> None:
        self._pod = pod
        first = self._recording()
        self._origin, self._feed = first.metadata["uptime_origin"], Feed(first.folder)
        self._log = LogRotation(1, self._now, lambda: checkpoint_pieces(first.folder, self._feed.sent))
        self._started_at = first.started_at
        self._has_ended = threading.Event()

    def run(self) -> bool:
        """Sends the record until the job ends. Returns whether the job has started, and ended."""
        pod, threads, peers = self._pod, [], None
        if pod.settings.job["nodes"] > 1:
            from tachograph.remote.pod.peers import Peers

            peers = Peers(
                pod, self._note, lambda: self._started_at + self._now(), self._feed.folder / layout.SAMPLES
            )
            peers.start()
        if pod.home_on_claim:
            from tachograph.remote.pod.claim import keep_copy

            threads.append(in_background(keep_copy, pod, self._feed.folder, self._has_ended, self._note))
        while not pod.has_ended():
            is_behind = self._send_news() >= PIECE_BYTES
            if _is_asked_to_end(0 if is_behind else _POLL_SECONDS) and not pod.has_ended():
                self._send_news()  # the grace period is over, or else kubelet will start another
                return False
        self._send_news()
        recording = self._recording()
        # The sampler's events can be too many for this container's memory.
        recording.events = []
        with suppress(OSError):
            recording.events = read_events(str(recording.folder), "supervisor")
        if not (ending := recording.first(JobExited)):
            self._fold_heap(recording)
        self._has_ended.set()
        if peers and not (ending and ending.status == 0):
            threads.append(in_background(peers.tell_of_failure))
        self._send_the_rest()
        for thread in threads:
            thread.join(_THREAD_JOIN_SECONDS)
        return recording.first(JobStarted) is not None

    def _send_news(self) -> int:
        if pieces := self._feed.next_pieces():
            self._log.send(pieces)
            self._feed.confirm(pieces)
        return sum(len(piece.data) for piece in pieces)

    def _fold_heap(self, recording: Recording) -> None:
        """Records what the job held, for a recorder that was killed too. Its processes must be gone first."""
        heap_folder = recording.heap_folder
        deadline = time.monotonic() + _DYING_SECONDS
        while (
            heap_folder
            and any(heap.alive for heap in read_heaps(heap_folder))
            and time.monotonic() < deadline
        ):
            time.sleep(_HEAP_POLL_SECONDS)
        with suppress(OSError):
            post_mortem.fold_heap(recording)

    def _send_the_rest(self) -> None:
        deadline = time.monotonic() + _SENDING_SECONDS
        while (is_short := bool(self._send_news())) and time.monotonic() < deadline:
            pass
        # Once more, for a kubelet that is set to rotate at another size, or was late.
        if is_short or self._log.total_bytes > _SAFE_BYTES:
            self._log.send_together(checkpoint_pieces(self._feed.folder, self._feed.sizes()))
        self._log.send([], is_last=True, is_short=is_short)

    def _recording(self) -> Recording:
        return StoredRun.open(self._pod.run_folder).recordings()[0]

    def _now(self) -> float:
        return float(machine.uptime() - self._origin)

    def _note(self, event: Event) -> None:
        with suppress(OSError):
            append_event(str(self._feed.folder), "sidecar", event.at(self._now()))


def _is_asked_to_end(seconds: float) -> bool:
    """Sleeps, and then tells whether SIGTERM has come. The signal stays pending."""
    time.sleep(seconds)
    return signal.SIGTERM in signal.sigpending()


def _await_collection(pod: Pod) -> None:
    """Waits for tacho to fetch the outputs, which with no claim go when the pod does.

    A session may have been cut off, and come again.
    """
    active_at = time.monotonic()
    while not pod.collected.exists() and time.monotonic() - active_at < COLLECTION_SECONDS:
        time.sleep(_POLL_SECONDS)
        if any(map(locks.is_held, pod.exec_locks.glob("*"))):
            active_at = time.monotonic()
