"""A pyramid of thinned series, which makes a query's cost follow its pixels.

A point of level 0 stands for 8 s, and one of each further level for four times as long. A level is cut into
tiles, each made when it is first needed, from the samples or from the level below. As a run goes on, only the
end of each level's last tile is made anew.
"""

from __future__ import annotations

import math
from functools import cached_property
from itertools import accumulate

import numpy as np

from tachograph.common.units import KIB
from tachograph.record import layout
from tachograph.record.events import ProcessEnded, ProcessStarted
from tachograph.record.run import Recording, StoredRun
from tachograph.record.sample_arrays import Samples
from tachograph.record.sample_reader import SampleFile
from tachograph.timeline import signals, tiles
from tachograph.timeline.points import NO_POINTS, Points, joined, thinned
from tachograph.timeline.tiles import SampleFileState, Tile

FINEST_SECONDS = 8  # the width of a point of level 0

_VERSION = 1  # of the tiles' layout and of the series in them
_LEVEL_FACTOR = 4  # of a point's width, from one level to the next
_TILE_POINTS = 512
# Samples are decoded in parts, to bound the memory that they take.
_MAX_PART_SAMPLES = 4096
_MAX_PART_ROWS = 300_000
_MIN_PART_SAMPLES = 512  # each part costs a step for every row, and a block beyond either end
_MAX_UNTHINNED_PARTS = 2
_MIN_RESAVE_BYTES = 16 * KIB  # of new samples, before a live run's tile is written again


class Index:
    """One recorder's series at any resolution. Times are seconds since that recorder started."""

    def __init__(self, run: StoredRun, recording: Recording) -> None:
        self._recording = recording
        self._file: SampleFile = recording.samples
        self._folder = run.folder / layout.INDEX / recording.folder.name
        size = self._file.size
        self._source = SampleFileState(size, self._file.fingerprint(size), self._file.last_time or 0)

    @property
    def last_time(self) -> float:
        """The time of the last sample, or 0 if there is none."""
        return self._source.last_time

    def points(self, start: float, end: float, step: float, is_detailed: bool = True) -> Points:
        """The points from `start` to `end` and just beyond. No point stands for more than `step` seconds.

        Unless `is_detailed`, they have only the series that the heat map needs.
        """
        start, end = max(0, start), min(end, self.last_time)
        if start > end:
            return NO_POINTS
        width = point_width(step)
        start, end = start // width * width, (end // width + 1) * width
        if step >= FINEST_SECONDS:
            return self._level(
                round(math.log(width / FINEST_SECONDS, _LEVEL_FACTOR)), start, end, is_detailed
            )
        if end - start > _MAX_UNTHINNED_PARTS * self._part_seconds:
            return self._samples_thinned(start, end, width, is_detailed)
        return self._samples(start, end, is_detailed, margin=1)

    @cached_property
    def _part_seconds(self) -> float:
        changes = ({ProcessStarted: 1, ProcessEnded: -1}.get(type(it), 0) for it in self._recording.events)
        peak_processes = max(accumulate(changes, initial=1))
        samples = min(_MAX_PART_SAMPLES, max(_MIN_PART_SAMPLES, _MAX_PART_ROWS / peak_processes))
        return float(samples * self._recording.metadata["interval"])

    def _samples(self, start: float, end: float, is_detailed: bool, margin: int = 0) -> Points:
        found = signals.read(self._recording, Samples(self._file, start, end), is_detailed)
        return found.during(start, end, margin)

    def _level(self, level: int, start: float, end: float, is_detailed: bool) -> Points:
        span = _width(level) * _TILE_POINTS
        numbers = range(
            int(start // span), min(math.ceil(end / span), int(self._source.last_time // span) + 1)
        )
        return joined([self._tile(level, number, is_detailed).during(start, end) for number in numbers])

    def _tile(self, level: int, number: int, is_detailed: bool) -> Points:
        """A tile's points: loaded if they are up to date, and otherwise extended or made anew."""
        width = _width(level)
        start, end = number * _TILE_POINTS * width, (number + 1) * _TILE_POINTS * width
        path = self._folder / f"v{_VERSION}-{level}-{number}"
        old = tiles.load(path, is_detailed)
        if old and self._file.fingerprint(old.source.size) != old.source.fingerprint:
            old = None
        if old and (old.source.size == self._source.size or old.source.last_time >= end):
            return old.points
        should_save = (
            not old
            or not self._recording.is_running
            or self._source.size - old.source.size >= _MIN_RESAVE_BYTES
        )
        if should_save and not is_detailed:
            return signals.overview(self._tile(level, number, True))
        since = max(start, old.source.last_time // width * width) if old else start
        kept = old.points.during(start, since) if old else NO_POINTS
        fresh = (
            self._level(level - 1, since, end, is_detailed)
            if level
            else self._samples_thinned(since, end, width, is_detailed)
        )
        made = signals.with_fewer_processes(joined([kept, thinned(fresh, width)]))
        made = made._replace(series=made.series.astype(np.float32))
        if should_save:
            tiles.save(path, Tile(self._source, made))
        return made

    def _samples_thinned(self, start: float, end: float, width: float, is_detailed: bool) -> Points:
        """The samples thinned to `width`, a part at a time so that many processes take no more memory."""
        span = width * math.ceil(self._part_seconds / width)
        starts = np.arange(start, min(end, self._source.last_time + width), span).tolist()
        return joined([thinned(self._samples(at, min(at + span, end), is_detailed), width) for at in starts])


def point_width(step: float) -> float:
    """The width of the widest points that fit in `step`. Thinning to a multiple of it splits none."""
    return _width(math.floor(math.log2(step / FINEST_SECONDS) / math.log2(_LEVEL_FACTOR)))


def _width(level: int) -> float:
    return float(FINEST_SECONDS * _LEVEL_FACTOR**level)
