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

from tachograph.record import layout
from tachograph.record.events import ProcessEnded, ProcessStarted
from tachograph.record.run import Recording, StoredRun
from tachograph.record.sample_reader import SampleFile
from tachograph.timeline import signals, tiles
from tachograph.timeline.decode import Samples
from tachograph.timeline.points import NOTHING, Points, joined, thinned
from tachograph.timeline.tiles import Source, Tile

FINEST_SECONDS = 8

_VERSION = 1  # of the tiles' layout and of the series in them
_GROWTH = 4
_TILE_POINTS = 512
_SAMPLES_AT_ONCE, _ROWS_AT_ONCE = 4096, 300_000
_FEWEST_AT_ONCE = 512  # each part costs a step for every row, and a block beyond either end
_WORTH_SAVING_BYTES = 16 * 1024


class Index:
    """Times are the recorder's own."""

    def __init__(self, run: StoredRun, recording: Recording) -> None:
        self._recording = recording
        self._file: SampleFile = recording.samples
        self._folder = run.folder / layout.INDEX / recording.folder.name
        size = self._file.size
        self._source = Source(size, self._file.fingerprint(size), self._file.last_time or 0)

    @property
    def last_time(self) -> float:
        return self._source.last_time

    def points(self, start: float, end: float, step: float, is_detailed: bool = True) -> Points:
        """Those of a stretch and just beyond it. None stands for more than `step` seconds."""
        start, end = max(0, start), min(end, self.last_time)
        if start > end:
            return NOTHING
        width = grain(step)
        start, end = start // width * width, (end // width + 1) * width
        if step >= FINEST_SECONDS:
            return self._level(round(math.log(width / FINEST_SECONDS, _GROWTH)), start, end, is_detailed)
        if end - start > 2 * self._seconds_at_once:
            return self._samples_thinned(start, end, width, is_detailed)
        return self._samples(start, end, is_detailed, margin=1)

    @cached_property
    def _seconds_at_once(self) -> float:
        changes = ({ProcessStarted: 1, ProcessEnded: -1}.get(type(it), 0) for it in self._recording.events)
        most_processes = max(accumulate(changes, initial=1))
        samples = min(_SAMPLES_AT_ONCE, max(_FEWEST_AT_ONCE, _ROWS_AT_ONCE / most_processes))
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
        width = _width(level)
        start, end = number * _TILE_POINTS * width, (number + 1) * _TILE_POINTS * width
        path = self._folder / f"v{_VERSION}-{level}-{number}"
        old = tiles.load(path, is_detailed)
        if old and self._file.fingerprint(old.source.size) != old.source.fingerprint:
            old = None
        if old and (old.source.size == self._source.size or old.source.last_time >= end):
            return old.points
        is_kept = (
            not old
            or not self._recording.is_running
            or self._source.size - old.source.size >= _WORTH_SAVING_BYTES
        )
        if is_kept and not is_detailed:
            return signals.overview(self._tile(level, number, True))
        since = max(start, old.source.last_time // width * width) if old else start
        kept = old.points.during(start, since) if old else NOTHING
        fresh = (
            self._level(level - 1, since, end, is_detailed)
            if level
            else self._samples_thinned(since, end, width, is_detailed)
        )
        made = signals.with_fewer_processes(joined([kept, thinned(fresh, width)]))
        made = made._replace(series=made.series.astype(np.float32))
        if is_kept:
            tiles.save(path, Tile(self._source, made))
        return made

    def _samples_thinned(self, start: float, end: float, width: float, is_detailed: bool) -> Points:
        """In parts, so that a short interval or a crowd of processes takes no more memory."""
        span = width * math.ceil(self._seconds_at_once / width)
        starts = np.arange(start, min(end, self._source.last_time + width), span).tolist()
        return joined([thinned(self._samples(at, min(at + span, end), is_detailed), width) for at in starts])


def grain(step: float) -> float:
    """The widest points that fit in `step`. Thinning to a multiple of it splits none of them."""
    return _width(math.floor(math.log2(step / FINEST_SECONDS) / math.log2(_GROWTH)))


def _width(level: int) -> float:
    return float(FINEST_SECONDS * _GROWTH**level)
