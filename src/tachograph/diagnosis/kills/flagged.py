"""The OOM flag of Docker or Kubernetes, which is all there is if the kill took the recorder along.

It names no victim and no moment. Docker also sets it when only a child was killed, long before.
"""

from __future__ import annotations

from tachograph.diagnosis.deaths import is_wrapper
from tachograph.diagnosis.evidence import KILLED, Evidence
from tachograph.diagnosis.kills.kill import Kill
from tachograph.diagnosis.kills.limits import USABLE_SHARE, is_host_full
from tachograph.record.run import ProcessInfo
from tachograph.record.tables import Cgroup, JobTotals, Process

_NEARLY_FULL = 0.85


def by(evidence: Evidence) -> str | None:
    """Who reports an OOM kill in a container that ended as if by one."""
    ended = evidence.container_exit
    return ended["by"] if ended and ended["oom_killed"] and ended["status"] == KILLED else None


def kill(evidence: Evidence, known: list[Kill]) -> Kill | None:
    """The flag tells of one more kill only if no counter saw the end, and no other kill accounts for it."""
    was_counted = evidence.ending and evidence.ending.get("cgroup", {}).get("oom_kill") is not None
    is_accounted_for = any(other.is_job or not evidence.is_at_the_end(other.time) for other in known)
    if not by(evidence) or was_counted or is_accounted_for:
        return None
    limit, last = _memory_limit(evidence), evidence.last_sample
    process, resident = _likely_victim(evidence, limit)
    held = last.row(Cgroup).memory_held or 0
    scope = "cgroup" if limit else None
    # The flag is also set when the host runs out.
    if is_host_full(last) and (limit is None or held < 0.9 * limit):
        scope, limit = "host" if limit is None or held < limit / 2 else None, None
    room = max(0, int(USABLE_SHARE * limit) - held) if limit and held else 0
    gain = room if evidence.was_sampled_to_the_end else 0
    return Kill(
        evidence.end, True, process, resident, scope, limit, unseen_gain=gain, flagged_by=by(evidence)
    )


def _memory_limit(evidence: Evidence) -> int | None:
    read = (cgroup.memory_max for _, cgroup in reversed(evidence.cgroup_readings) if cgroup.memory_max)
    return next(read, (evidence.container_exit or {}).get("memory_limit"))


def _likely_victim(evidence: Evidence, limit: int | None) -> tuple[ProcessInfo | None, int | None]:
    """The kernel picks the largest process. The last sample shows which, unless there was room to change."""
    if evidence.ending and evidence.top and not is_wrapper(evidence.top):
        return evidence.top, None
    # The very last may show the victim already empty.
    recent = evidence.samples_alive[:-3:-1] if evidence.was_sampled_to_the_end else []
    last = max(recent, key=lambda sample: sample.row(JobTotals).memory or 0, default=None)
    if last is None or not last.rows(Process):
        return None, None
    sizes = {key: row.resident for key, row in last.rows(Process).items()}
    largest, held = max(sizes, key=sizes.__getitem__), last.row(Cgroup).memory_held or 0
    process = evidence.processes.get(largest)
    is_alone = len(sizes) == 1 and not (process and is_wrapper(process))
    is_settled = limit and (sizes[largest] > limit / 2 or held >= _NEARLY_FULL * limit)
    return (process, sizes[largest]) if is_settled or is_alone else (None, None)
