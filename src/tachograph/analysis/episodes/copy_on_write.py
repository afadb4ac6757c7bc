"""Forked workers copying the pages that they began by sharing."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby

from tachograph.analysis import thresholds
from tachograph.analysis.episodes import Episode
from tachograph.analysis.node import NodeModel, cached
from tachograph.analysis.summary.intervals import Interval
from tachograph.analysis.summary.reader import intervals


@dataclass(frozen=True)
class CopyOnWrite(Episode):
    """A stretch in which the same processes came to hold more, though none of them allocated it."""

    size: int
    processes: int


@cached
def copy_on_write(node: NodeModel) -> CopyOnWrite | None:
    """The episode with most copies. A copied page raises the sum of PSS, and leaves every RSS as it was."""
    found = []
    for (count, _), same_workers in groupby(_sweeps(node), lambda it: (it.job.sharers, it.job.sharer_keys)):
        first, *later = same_workers
        for sweep in later:
            pss = sweep.job.sharer_pss - first.job.sharer_pss
            anon = sweep.job.sharer_anon - first.job.sharer_anon
            found.append(CopyOnWrite(first.end, sweep.end, min(pss, pss - anon), count))
    most = max(found, key=lambda it: (it.size, it.seconds, it.processes, it.end), default=None)
    least = max(thresholds.COPIED_BYTES, thresholds.COPIED_PEAK_SHARE * node.sampled_peak)
    return most if most and most.size >= least else None


def _sweeps(node: NodeModel) -> list[Interval]:
    """The first interval to show each walk of the page tables."""
    sweeps: dict[int, Interval] = {}
    for interval in intervals(node):
        if interval.job.sweep is not None:
            sweeps.setdefault(interval.job.sweep, interval)
    return list(sweeps.values())
