"""Waits for a Job's pods to start, for as long as that is of any use."""

from __future__ import annotations

import time

from tachograph.cluster.api import ApiError
from tachograph.common.log import warn
from tachograph.common.units import format_duration
from tachograph.record.events import JobStarted, StartFailed
from tachograph.targets.base import NoRoom, NotStarted, Options, Unreachable
from tachograph.targets.kubernetes.namespace import explained, may_pass
from tachograph.targets.kubernetes.tracker import Tracker

_POLL_SECONDS = 0.1
_DETACHING_SECONDS = 30
_PLACING_SECONDS = 5  # that even a job which may not queue gives the scheduler
_OUTAGE_SECONDS = 120


def await_start(tracker: Tracker, options: Options) -> None:
    """A detached job is left in the queue, unless it was given a time to wait."""
    began = heard = time.monotonic()
    may_queue = 0 if options.is_one_of_several else options.wait
    blocked_since: dict[int, float] = {}
    while not _has_started(tracker):
        time.sleep(_POLL_SECONDS)
        try:
            tracker.update(follow=True)
            heard = time.monotonic()
        except ApiError as error:
            if not may_pass(error):
                raise
            if time.monotonic() - heard > _OUTAGE_SECONDS:
                raise Unreachable(str(explained(error))) from None
            continue  # what was last heard is no ground for withdrawing the job
        now, obstacles = time.monotonic(), tracker.obstacles
        limited = [rank for rank, obstacle in obstacles.items() if obstacle.patience < float("inf")]
        blocked_since = {rank: blocked_since.get(rank, now) for rank in limited}
        for rank, obstacle in obstacles.items():
            if now - blocked_since.get(rank, now) >= obstacle.patience:
                raise NotStarted(obstacle.sentence)
            if obstacle.is_queue and may_queue is not None and now - began > (may_queue or _PLACING_SECONDS):
                raise NoRoom(f"after {format_duration(now - began)}, {obstacle.sentence}")
        is_queued = any(obstacle.is_queue for obstacle in obstacles.values())
        if options.detach and may_queue is None and (is_queued or now - began > _DETACHING_SECONDS):
            warn(f"it has not started yet: `tacho why {options.run_id}` tells how it stands")
            return


def _has_started(tracker: Tracker) -> bool:
    """Or never will, in which case the verdict tells why."""
    copies = tracker.copies
    recordings = [copy.recording for copy in copies if copy.notes.has_record or copy.notes.is_closed]
    for recording in recordings:
        if failure := recording.first(StartFailed):
            raise NotStarted(failure.reason)
    started = [recording for recording in recordings if recording.first(JobStarted)]
    return len(started) == len(copies) or len(tracker.open_copies) < len(copies)
