"""Kills in the kernel log, which names the victim and the limit."""

from __future__ import annotations

from tachograph.diagnosis.evidence import Evidence
from tachograph.diagnosis.kills.kill import Kill
from tachograph.diagnosis.kills.limits import unsampled_victim_is_job
from tachograph.record.events import Event
from tachograph.record.run import ProcessInfo
from tachograph.record.tables import Cgroup


def kills(evidence: Evidence) -> list[Kill]:
    # The log can name one victim twice; the first entry is the one with its memory.
    entries = {
        (event["pid"], round(event["time"] / 10)): event for event in evidence.events("kernel_oom_kill")[::-1]
    }
    return [_kill(evidence, event) for event in entries.values()]


def _kill(evidence: Evidence, event: Event) -> Kill:
    # An entry has the time at which it was read, which on a busy machine may be well after the job's end.
    time, pid = min(event["time"], evidence.end), event["pid"]
    known = evidence.process_with_pid(pid, event["time"]) if event["is_job"] else None
    is_ours = any(pid in (start["supervisor"], *start["helpers"]) for start in evidence.events("start"))
    sampled_limit = evidence.at(time).row(Cgroup).memory_max if event["scope"] == "cgroup" else None
    return Kill(
        time,
        is_job=event["is_job"] or (not is_ours and unsampled_victim_is_job(evidence, time)),
        process=known or ProcessInfo(-1, pid, None, event["name"], time, 0),
        resident=event["resident"],
        scope=event["scope"],
        limit=event["limit"] or sampled_limit,
        is_logged=True,
        with_group=event["with_group"],
    )
