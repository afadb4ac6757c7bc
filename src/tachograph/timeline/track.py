"""One recorder, placed on the run's time axis."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from tachograph.record.events import Event, GpuFound, GpuGranted, GpuQueued, JobStarted, PodPending
from tachograph.record.run import Recording, StoredRun
from tachograph.timeline.index import Index
from tachograph.timeline.model import Stretch
from tachograph.timeline.points import LAST, WAIT, WAIT_END, Points


class Track:
    def __init__(self, run: StoredRun, recording: Recording, origin: float) -> None:
        self.recording = recording
        self.is_running = recording.is_running
        self.id = recording.folder.name
        self.name = recording.place.node
        self.offset = round(recording.started_at - origin, 3)
        self.index = Index(run, recording)
        # A sample may be late without any being missing.
        self.longest_wait: float = 2 + 2 * recording.metadata["interval"]

    @cached_property
    def end(self) -> float:
        ending = self.recording.ending
        latest: list[Event] = [ending] if ending else self.recording.events[-1:]
        return self.offset + max([self.index.last_time, *(event.time for event in latest)])

    @cached_property
    def left_queue_at(self) -> float:
        """Its `offset` if it never waited, and its `end` if it has done nothing else."""
        if not self.recording.has(GpuQueued, PodPending):
            return self.offset
        granted = self.recording.first(GpuGranted) or self.recording.first(JobStarted)
        return min(self.offset + granted.time, self.end) if granted else self.end

    @cached_property
    def gpus(self) -> dict[int, GpuFound]:
        return {event.id: event for event in self.recording.events_of(GpuFound)}

    def points(self, start: float, end: float, step: float, is_detailed: bool = True) -> Points:
        """Their times are the recorder's own."""
        return self.index.points(start - self.offset, end - self.offset, step, is_detailed)

    def gaps(self, points: Points, start: float, end: float) -> list[Stretch]:
        """Within one point, only the longest is known."""
        waits, ends = points.spans[[WAIT, WAIT_END]][:, points.spans[WAIT] > self.longest_wait]
        found = list(zip((ends - waits + self.offset).tolist(), (ends + self.offset).tolist()))
        last = float(np.max(points.spans[LAST], initial=-np.inf)) + self.offset
        last = last if last > -np.inf else max(start, self.offset)
        if min(end, self.end) - last > self.longest_wait or not points.names:
            found.append((last, self.end))
        due = self.left_queue_at
        missing = [
            (max(since, due), until)
            for since, until in found
            if since >= due or until > due + self.longest_wait
        ]
        return [gap for stretch in missing if (gap := _clipped(*stretch, start, end))]

    def queue(self, start: float, end: float) -> Stretch | None:
        return _clipped(self.offset, self.left_queue_at, start, end)


def _clipped(since: float, until: float, start: float, end: float) -> Stretch | None:
    since, until = round(max(start, since), 3), round(min(end, until), 3)
    return Stretch(since, until) if since < until else None
