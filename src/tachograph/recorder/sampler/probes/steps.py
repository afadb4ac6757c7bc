"""The counters that the job prints: progress bars, and lines such as "step 1200".

The record keeps only the start and the end of a long log, so they are read as they pass.
"""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass

from tachograph.record.tables import Steps, Tables
from tachograph.recorder.sampler.probes.base import EventQueue, Probe
from tachograph.recorder.shared import SharedState

_BAR = re.compile(rb"(?<![\d.])(\d{1,12})(?:/(\d{1,12}|\?)|it|[a-z]+) +(?:\[|\d+:)\d+:\d\d")  # tqdm, rich
_STYLE = re.compile(rb"\x1b\[[\d;?]*[a-z]")
_NUMBERED = re.compile(
    rb"(?<![a-z/])(?:step|iter|iteration|batch|update)s?[ :=#\['\"]{1,5}(\d{1,3}(?:,\d{3})+|\d{1,12})"
    rb"(?:[/ ]+(?<=/)(\d{1,12}))?(?![\d.]*\d|[a-z])"
)
_EPOCH = re.compile(
    rb"(?<![a-z/])(?:epoch|round|episode)[ :=#\[]{1,3}(\d{1,12})(?:/(\d{1,12}))?(?![\d.]*\d|[a-z])"
)
_NOT_LETTERS = bytes(set(range(256)) - set(range(ord("a"), ord("z") + 1)))
_MAX_COUNTERS, _MAX_LINES, _LABEL_LETTERS = 8, 12, 24
_RESTART_SHARE = 1 / 2  # of the last value. A smaller fall is a rank that prints a little later.


@dataclass
class _Counter:
    key: int
    value: int
    row: Steps


class StepsProbe(Probe):
    """Follows a few counters in the latest output."""

    subject = "the job's steps"

    def __init__(self, events: EventQueue, shared: SharedState) -> None:
        self.moved_at: float | None = None
        self._events, self._shared = events, shared
        self._counters: dict[tuple[bytes, int | None], _Counter] = {}
        self._keys = itertools.count()
        self._offset = 0

    def read(self) -> Tables:
        if self._shared.output_bytes != self._offset:
            start, text = self._shared.output_since(self._offset)
            lines = text.lower().splitlines()[start > self._offset :]  # the first may have lost its start
            self._offset = start + len(text)
            self.take(lines, self._events.now())
        return {Steps: {it.key: it.row for it in self._counters.values() if it.row.moves}}

    def take(self, lines: list[bytes], now: float) -> None:
        before = {it.key: it.row for it in self._counters.values()}
        for line in lines if len(lines) <= _MAX_LINES else [lines[0], *lines[-_MAX_LINES:]]:
            line = _STYLE.sub(b"", line)
            if found := _BAR.search(line) or _NUMBERED.search(line) or _EPOCH.search(line):
                label = line[: found.start(1)].translate(None, _NOT_LETTERS)[-_LABEL_LETTERS:]
                total = int(found[2]) if found[2] and found[2].isdigit() else None
                self._count((label, total), int(found[1].replace(b",", b"")))
        for counter in self._counters.values():
            if counter.row.done != before.get(counter.key, Steps(0)).done:
                counter.row = Steps(counter.row.done, round(now * 1000), (counter.row.moves or 0) + 1)
                self.moved_at = now

    def _count(self, name: tuple[bytes, int | None], value: int) -> None:
        if (counter := self._counters.get(name)) is None:
            if len(self._counters) >= _MAX_COUNTERS:
                del self._counters[min(self._counters, key=lambda it: self._counters[it].row.moves or 0)]
            self._counters[name] = _Counter(next(self._keys), value, Steps(0))
            return
        gain = value - counter.value
        if value < _RESTART_SHARE * counter.value:  # an epoch has ended
            gain = max(0, (name[1] or 0) - counter.value) + value
        if gain > 0 or value < _RESTART_SHARE * counter.value:
            counter.value, counter.row = value, counter.row._replace(done=(counter.row.done or 0) + gain)
