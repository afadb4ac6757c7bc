"""One recorder, placed on the run's time axis."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from tachograph.record.events import Event, GpuFound, GpuGranted, GpuQueued, JobStarted, PodPending
from tachograph.record.run import Recording, StoredRun
from tachograph.timeline.index import Index
from tachograph.timeline.model import Stretch
from tachograph.timeline.points import LAST, WAIT, WAIT_END, Points

# A sample may be this late without any being missing.
_GAP_INTERVALS = 2
_GAP_SLACK_SECONDS = 2


class Track:
    """A recording whose times are moved by `offset`, so that they count from the run's `origin`."""

    def __init__(self, run: StoredRun, recording: Recording, origin: float) -> None:
        self.recording = recording
        self.is_running = recording.is_running
        self.id = recording.folder.name
        self.name = recording.place.node
        self.offset = round(recording.started_at - origin, 3)
        self.index = Index(run, recording)
        self.gap_threshold: float = _GAP_SLACK_SECONDS + _GAP_INTERVALS * recording.metadata["interval"]

    @cached_property
    def end(self) -> float:
        """When the recording ended, or the latest time in it if it has not."""
        ending = self.recording.ending
        latest: list[Event] = [ending] if ending else self.recording.events[-1:]
        return self.offset + max([self.index.last_time, *(event.time for event in latest)])

    @cached_property
    def left_queue_at(self) -> float:
        """When its wait for a GPU or a node ended: `offset` if it had none, and `end` if it only waited."""
        if not self.recording.has(GpuQueued, PodPending):
            return self.offset
        granted = next((it for it in self.recording.events if isinstance(it, (GpuGranted, JobStarted))), None)
        return min(self.offset + granted.time, self.end) if granted else self.end

    @cached_property
    def gpus(self) -> dict[int, GpuFound]:
        return {event.id: event for event in self.recording.events_of(GpuFound)}

    def points(self, start: float, end: float, step: float, is_detailed: bool = True) -> Points:
        """The points of a stretch of the run. Their own times count from the recorder's start."""
        return self.index.points(start - self.offset, end - self.offset, step, is_detailed)

    def gaps(self, points: Points, start: float, end: float) -> list[Stretch]:
        """The stretches in which samples are missing. Within one point, only the longest is known."""
        waits, ends = points.spans[[WAIT, WAIT_END]][:, points.spans[WAIT] > self.gap_threshold]
        found = list(zip((ends - waits + self.offset).tolist(), (ends + self.offset).tolist()))
        last = float(np.max(points.spans[LAST], initial=-np.inf)) + self.offset
        last = last if last > -np.inf else max(start, self.offset)
        if min(end, self.end) - last > self.gap_threshold or not points.names:
            found.append((last, self.end))
        due = self.left_queue_at
        missing = [
            (max(since, due), until)
            for since, until in found
            if since >= due or until > due + self.gap_threshold
        ]
        return [gap for stretch in missing if (gap := _clipped(*stretch, start, end))]

    def queue(self, start: float, end: float) -> Stretch | None:
        """The part of its wait for a GPU or a node that is between `start` and `end`."""
        return _clipped(self.offset, self.left_queue_at, start, end)


def _clipped(since: float, until: float, start: float, end: float) -> Stretch | None:
    since, until = round(max(start, since), 3), round(min(end, until), 3)
    return Stretch(since, until) if since < until else None
