"""A job whose memory could grow no further. It can thrash or swap for long before the kernel kills it."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import takewhile

from tachograph.analysis import thresholds
from tachograph.analysis.conditions import cgroup_is_full, host_is_full
from tachograph.analysis.episodes import Episode
from tachograph.analysis.kills import fatal_kill
from tachograph.analysis.node import NodeModel, cached
from tachograph.record.tables import Cgroup, Host, Sample


@dataclass(frozen=True)
class AtLimit(Episode):
    """The time at the limit, up to the kill or the end."""


@cached
def at_limit(node: NodeModel) -> AtLimit | None:
    kill = fatal_kill(node)
    end = kill.time if kill else node.end

    def is_full(sample: Sample) -> bool:
        if kill and kill.scope == "host":
            return host_is_full(sample.row(Host))
        return cgroup_is_full(sample.row(Cgroup))

    samples = [it for it in node.samples_alive if it.time <= end - thresholds.AT_LIMIT_MARGIN_SECONDS]
    full = list(takewhile(is_full, reversed(samples)))
    if not full or end - full[-1].time > thresholds.AT_LIMIT_MAX_SECONDS:
        return None
    return AtLimit(full[-1].time, end)
