"""A sudden rise of memory just before a kill."""

from __future__ import annotations

from dataclasses import dataclass

from tachograph.analysis import thresholds
from tachograph.analysis.episodes import Episode
from tachograph.analysis.kills import Kill
from tachograph.analysis.kills.usage import fullest_before
from tachograph.analysis.node import NodeModel, cached_for_each
from tachograph.record.tables import Process


@dataclass(frozen=True)
class Spike(Episode):
    """A late rise that was far steeper than whatever came before it. It ends at the kill."""

    level: int  # the job's memory before it
    peak: int

    @property
    def rise(self) -> int:
        return self.peak - self.level


@cached_for_each
def spike_before(node: NodeModel, kill: Kill) -> Spike | None:
    fullest = fullest_before(node, kill)
    seen = fullest.row(Process, kill.process.id).resident if kill.process else 0
    peak = fullest.memory_seen + max(0, kill.final_size - seen)
    reach = (1 + thresholds.SPIKE_CALM_RATIO) * thresholds.SPIKE_MAX_SECONDS
    recent = node.between(fullest.time - reach, fullest.time)
    levels = [(sample.time, sample.memory_seen) for sample in recent if sample.memory_seen]
    candidates = []
    for index, (time, level) in enumerate(levels):
        spike = Spike(time, kill.time, level, peak)
        if index < thresholds.SPIKE_CALM_SAMPLES or spike.seconds > thresholds.SPIKE_MAX_SECONDS:
            continue
        if spike.rise <= thresholds.SPIKE_RISE_SHARE * peak:
            continue
        calm_seconds = max(thresholds.SPIKE_CALM_RATIO * spike.seconds, thresholds.SPIKE_CALM_SECONDS)
        since = min(time - calm_seconds, levels[index - thresholds.SPIKE_CALM_SAMPLES][0])
        before = [memory for then, memory in levels[: index + 1] if then >= since]
        unrest = (max(before) - min(before)) / spike.rise
        if levels[0][0] <= since and unrest < thresholds.SPIKE_UNREST_SHARE:
            candidates.append((round(unrest, thresholds.SPIKE_UNREST_DIGITS), -time, level, spike))
    return min(candidates, key=lambda candidate: candidate[:3])[3] if candidates else None
