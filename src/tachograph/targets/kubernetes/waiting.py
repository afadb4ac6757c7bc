"""Waits for a Job's pods to start, for as long as that is of any use."""

from __future__ import annotations

import time

from tachograph.cluster.api import ApiError
from tachograph.common.log import warn
from tachograph.common.units import format_duration
from tachograph.record.events import JobStarted, StartFailed
from tachograph.targets.base import NoRoom, NotStarted, Options, Unreachable
from tachograph.targets.kubernetes.namespace import explained, may_be_transient
from tachograph.targets.kubernetes.tracker import Tracker

_POLL_SECONDS = 0.1
_DETACHING_SECONDS = 30  # for which a detached launch waits to see its job start
_PLACING_SECONDS = 5  # that even a job which may not queue gives the scheduler
_OUTAGE_SECONDS = 120


def await_start(tracker: Tracker, options: Options) -> None:
    """Waits for the job to start. A detached one is left in the queue, unless it has a time to wait."""
    began = heard = time.monotonic()
    may_queue = 0 if options.is_one_of_several else options.wait
    blocked_since: dict[int, float] = {}
    while not _has_started(tracker):
        time.sleep(_POLL_SECONDS)
        try:
            tracker.update(follow=True)
            heard = time.monotonic()
        except ApiError as error:
            if not may_be_transient(error):
                raise
            if time.monotonic() - heard > _OUTAGE_SECONDS:
                raise Unreachable(str(explained(error))) from None
            continue  # what was last heard is no ground for withdrawing the job
        now, pending_reasons = time.monotonic(), tracker.pending_reasons
        limited = [
            rank
            for rank, pending_reason in pending_reasons.items()
            if pending_reason.max_seconds < float("inf")
        ]
        blocked_since = {rank: blocked_since.get(rank, now) for rank in limited}
        for rank, pending_reason in pending_reasons.items():
            if now - blocked_since.get(rank, now) >= pending_reason.max_seconds:
                raise NotStarted(pending_reason.sentence)
            if (
                pending_reason.is_queue
                and may_queue is not None
                and now - began > (may_queue or _PLACING_SECONDS)
            ):
                raise NoRoom(f"after {format_duration(now - began)}, {pending_reason.sentence}")
        is_queued = any(pending_reason.is_queue for pending_reason in pending_reasons.values())
        if options.detach and may_queue is None and (is_queued or now - began > _DETACHING_SECONDS):
            warn(f"it has not started yet: `tacho why {options.run_id}` tells how it stands")
            return


def _has_started(tracker: Tracker) -> bool:
    """Whether the job has started, or never will, in which case the verdict tells why."""
    copies = tracker.copies
    recordings = [copy.recording for copy in copies if copy.notes.has_record or copy.notes.is_closed]
    for recording in recordings:
        if failure := recording.first(StartFailed):
            raise NotStarted(failure.reason)
    started = [recording for recording in recordings if recording.first(JobStarted)]
    return len(started) == len(copies) or len(tracker.open_copies) < len(copies)
