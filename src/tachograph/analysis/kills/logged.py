"""Kills in the kernel log, which names the victim and the limit."""

from __future__ import annotations

from tachograph.analysis import thresholds
from tachograph.analysis.kills.model import Kill, unsampled_victim_is_job
from tachograph.analysis.node import NodeModel
from tachograph.record.events import JobStarted, KernelOomKill
from tachograph.record.run import ProcessInfo
from tachograph.record.tables import Cgroup


def kills(node: NodeModel) -> list[Kill]:
    # Of two entries for one victim, the first is the one with its memory.
    entries = {
        (event.pid, round(event.time / thresholds.SAME_KILL_SECONDS)): event
        for event in reversed(node.events(KernelOomKill))
    }
    return [_kill(node, event) for event in entries.values()]


def _kill(node: NodeModel, event: KernelOomKill) -> Kill:
    # An entry has the time at which it was read, which on a busy machine may be well after the job's end.
    time = min(event.time, node.end)
    known = node.process_with_pid(event.pid, event.time) if event.is_job else None
    is_ours = any(event.pid in (start.supervisor, *start.helpers) for start in node.events(JobStarted))
    sampled_limit = node.at(time).row(Cgroup).memory_max if event.scope == "cgroup" else None
    return Kill(
        time,
        is_job=event.is_job or (not is_ours and unsampled_victim_is_job(node, time)),
        process=known or ProcessInfo(-1, event.pid, None, event.name, time, 0),
        resident=event.resident,
        scope=event.scope,
        limit=event.limit or sampled_limit,
        is_logged=True,
        with_group=event.with_group,
    )
