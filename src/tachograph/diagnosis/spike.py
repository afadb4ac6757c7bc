"""The last moments before a kill."""

from __future__ import annotations

from statistics import median
from typing import NamedTuple

from tachograph.diagnosis.evidence import Evidence
from tachograph.diagnosis.kills import Kill
from tachograph.record.tables import JobTotals, Process, Sample

_SPIKE_SECONDS = 60


def fullest_before(evidence: Evidence, kill: Kill) -> Sample:
    """The last sample may show the victim already gone."""
    recent = evidence.between(kill.time - 1 - evidence.about["interval"], kill.time)
    return max(recent, key=lambda sample: sample.row(JobTotals).memory or 0, default=Sample(kill.time, {}))


class Spike(NamedTuple):
    start: float
    level: float
    peak: int


def spike(evidence: Evidence, kill: Kill) -> Spike | None:
    """A late rise from a level that had held for longer than the rise took."""
    fullest = fullest_before(evidence, kill)
    seen = fullest.row(Process, kill.process.id).resident if kill.process else 0
    peak = (fullest.row(JobTotals).memory or 0) + max(0, kill.final_size - seen)
    recent = evidence.between(fullest.time - 3 * _SPIKE_SECONDS, fullest.time)
    levels = [(sample.time, memory) for sample in recent if (memory := sample.row(JobTotals).memory)]
    for time, level in reversed(levels):
        since = time - max(2 * (kill.time - time), 1)
        before = [memory for then, memory in levels if since <= then <= time]
        is_level = (
            levels[0][0] <= since and len(before) > 2 and max(before) - min(before) < (peak - level) / 10
        )
        if is_level and kill.time - time <= _SPIKE_SECONDS and peak - level > peak / 10:
            return Spike(time, median(before), peak)
    return None
