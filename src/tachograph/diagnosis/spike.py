"""The last moments before a kill."""

from __future__ import annotations

from typing import NamedTuple

from tachograph.diagnosis.evidence import Evidence, remembered_for_each
from tachograph.diagnosis.kills import Kill
from tachograph.record.tables import JobTotals, Process, Sample

_SPIKE_SECONDS = 60


def fullest_before(evidence: Evidence, kill: Kill) -> Sample:
    """The last sample may show the victim already gone. Of several that are about as full, the latest."""
    recent = evidence.between(kill.time - 1 - evidence.metadata["interval"], kill.time)
    sizes = [sample.row(JobTotals).memory or 0 for sample in recent]
    full = [sample for sample, size in zip(recent, sizes) if size >= 0.99 * max(sizes)]
    return full[-1] if full else Sample(kill.time, {})


class Spike(NamedTuple):
    start: float
    level: int
    peak: int


@remembered_for_each
def spike(evidence: Evidence, kill: Kill) -> Spike | None:
    """A late rise that was far steeper than whatever came before it."""
    fullest = fullest_before(evidence, kill)
    seen = fullest.row(Process, kill.process.id).resident if kill.process else 0
    peak = (fullest.row(JobTotals).memory or 0) + max(0, kill.final_size - seen)
    recent = evidence.between(fullest.time - 3 * _SPIKE_SECONDS, fullest.time)
    levels = [(sample.time, memory) for sample in recent if (memory := sample.row(JobTotals).memory)]
    candidates = []
    for index, (time, level) in enumerate(levels):
        if index >= 2 and kill.time - time <= _SPIKE_SECONDS and peak - level > peak / 10:
            since = min(time - max(2 * (kill.time - time), 0.5), levels[index - 2][0])
            before = [memory for then, memory in levels[: index + 1] if then >= since]
            unrest = (max(before) - min(before)) / (peak - level)
            if levels[0][0] <= since and unrest < 1 / 4:
                candidates.append((round(unrest, 2), -time, Spike(time, level, peak)))
    return min(candidates)[2] if candidates else None
