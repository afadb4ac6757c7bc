"""A job whose memory could grow no further. It can thrash or swap for long before the kernel kills it."""

from __future__ import annotations

from dataclasses import dataclass

from tachograph.analysis import thresholds
from tachograph.analysis.conditions import cgroup_is_full, host_is_full
from tachograph.analysis.episodes import Episode
from tachograph.analysis.kills import fatal_kill
from tachograph.analysis.node import NodeModel, cached
from tachograph.analysis.summary import reader
from tachograph.analysis.summary.intervals import Interval
from tachograph.record.tables import Cgroup, Host


@dataclass(frozen=True)
class AtLimit(Episode):
    """The time at the limit, up to the kill or the end."""


@cached
def at_limit(node: NodeModel) -> AtLimit | None:
    kill = fatal_kill(node)
    end = kill.time if kill else node.end
    is_host = kill is not None and kill.scope == "host"
    latest = end - thresholds.AT_LIMIT_MARGIN_SECONDS
    last = next((sample for sample in reversed(node.samples_alive) if sample.time <= latest), None)
    if not last or not (host_is_full(last.row(Host)) if is_host else cgroup_is_full(last.row(Cgroup))):
        return None
    state, recent = "host_full" if is_host else "cgroup_full", reader.last_intervals(node)
    start = _since(recent, state, last.time)
    if not recent or start <= recent[0].start:  # only then is the summary read, since `tacho ls` asks too
        start = _since(reader.intervals(node), state, last.time)
    return AtLimit(start, end) if end - start <= thresholds.AT_LIMIT_MAX_SECONDS else None


def _since(intervals: list[Interval], state: str, time: float) -> float:
    """When a state that held at that time had begun."""
    return next((it.start for it in reader.spans_of(intervals, state) if it.start <= time <= it.end), time)
