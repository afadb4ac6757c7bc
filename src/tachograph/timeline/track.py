"""One recorder, placed on the run's time axis."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from tachograph.record.events import Event
from tachograph.record.run import ENDINGS, Recording, Run
from tachograph.timeline.index import Index
from tachograph.timeline.model import Gap
from tachograph.timeline.points import LAST, WAIT, WAIT_END, Points


class Track:
    def __init__(self, run: Run, recording: Recording, origin: float) -> None:
        self.recording = recording
        self.is_running = recording.is_running
        self.id = recording.folder.name
        self.name = recording.place.node
        self.offset = round(recording.started_at - origin, 3)
        self.index = Index(run, recording)
        # A sample may be late without any being missing.
        self.longest_wait: float = 2 + 2 * recording.about["interval"]

    @cached_property
    def end(self) -> float:
        ending = self.recording.first(*ENDINGS)
        latest = [ending] if ending else self.recording.events[-1:]
        return self.offset + max([self.index.last_time, *(event["time"] for event in latest)])

    @cached_property
    def gpus(self) -> dict[int, Event]:
        return {event["id"]: event for event in self.recording.events if event["event"] == "gpu"}

    def points(self, start: float, end: float, step: float, is_detailed: bool = True) -> Points:
        """Their times are the recorder's own."""
        return self.index.points(start - self.offset, end - self.offset, step, is_detailed)

    def gaps(self, points: Points, start: float, end: float) -> list[Gap]:
        """Within one point, only the longest is known."""
        waits, ends = points.spans[[WAIT, WAIT_END]][:, points.spans[WAIT] > self.longest_wait]
        found = list(zip((ends - waits + self.offset).tolist(), (ends + self.offset).tolist()))
        last = float(np.max(points.spans[LAST], initial=-np.inf)) + self.offset
        last = last if last > -np.inf else max(start, self.offset)
        if min(end, self.end) - last > self.longest_wait or not points.names:
            found.append((last, self.end))
        clipped = [Gap(round(max(start, since), 3), round(min(end, until), 3)) for since, until in found]
        return [gap for gap in clipped if gap.start < gap.end]
