"""Forked workers copying the pages that they began by sharing."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from tachograph.analysis import thresholds
from tachograph.analysis.episodes import Episode
from tachograph.analysis.node import NodeModel, cached
from tachograph.record.tables import Pss


@dataclass(frozen=True)
class CopyOnWrite(Episode):
    """A stretch in which the same processes came to hold more, though none of them allocated it."""

    size: int
    processes: int


class _Sweep(NamedTuple):
    time: float
    sharers: dict[int, tuple[int, int]]  # each one's anonymous PSS and RSS


@cached
def copy_on_write(node: NodeModel) -> CopyOnWrite | None:
    """The episode with most copies. A copied page raises the sum of PSS, and leaves every RSS as it was."""
    found = []
    for keys, same_workers in groupby(_sweeps(node), lambda sweep: set(sweep.sharers)):
        first, *later = same_workers
        for sweep in later:
            pss = sum(sweep.sharers[key][0] - first.sharers[key][0] for key in keys)
            anon = sum(sweep.sharers[key][1] - first.sharers[key][1] for key in keys)
            found.append(CopyOnWrite(first.time, sweep.time, min(pss, pss - anon), len(keys)))
    most = max(found, key=lambda it: (it.size, it.seconds, it.processes, it.end), default=None)
    least = max(thresholds.COPIED_BYTES, thresholds.COPIED_PEAK_SHARE * node.sampled_peak)
    return most if most and most.size >= least else None


def _sweeps(node: NodeModel) -> list[_Sweep]:
    sweeps: dict[int | None, _Sweep] = {}
    for sample in node.samples_alive:
        rows = sample.rows(Pss)
        if rows and (number := next(iter(rows.values())).sweep) not in sweeps:
            sharers = {
                key: (row.pss_anon, row.anon)
                for key, row in rows.items()
                if row.pss_anon is not None and row.anon is not None and row.anon >= thresholds.SHARER_BYTES
            }
            sweeps[number] = _Sweep(sample.time, sharers)
    return list(sweeps.values())
