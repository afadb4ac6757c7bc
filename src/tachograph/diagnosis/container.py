"""What Docker or Kubernetes says of the container's end, which is all there is if it took the recorder along.

Its OOM flag names no victim and no moment. Docker also sets it when only a child was killed, long before.
"""

from __future__ import annotations

from tachograph.diagnosis.evidence import KILLED, Evidence
from tachograph.record.run import ProcessInfo
from tachograph.record.tables import Cgroup, Process

_TEARDOWN_SECONDS = 10  # a large process is slow to die, and the container ends only after it
_NEARLY_FULL = 0.85


def flagged_by(evidence: Evidence) -> str | None:
    """Who reports an OOM kill in a container that ended as if by one."""
    ended = evidence.container_exit
    return ended["by"] if ended and ended["oom_killed"] and ended["status"] == KILLED else None


def is_at_the_end(evidence: Evidence, time: float) -> bool:
    return bool(evidence.end - time <= _TEARDOWN_SECONDS + evidence.about["interval"])


def was_sampled_to_the_end(evidence: Evidence) -> bool:
    if any(warning["topic"] == "sampler" for warning in evidence.events("warning")):
        return False
    return bool(evidence.samples_alive) and is_at_the_end(evidence, evidence.samples_alive[-1].time)


def memory_limit(evidence: Evidence) -> int | None:
    read = (cgroup.memory_max for _, cgroup in reversed(evidence.cgroup_readings) if cgroup.memory_max)
    return next(read, (evidence.container_exit or {}).get("memory_limit"))


def likely_victim(evidence: Evidence) -> tuple[ProcessInfo | None, int | None]:
    """The kernel picks the largest process. The last sample shows which, unless there was room to change."""
    if evidence.ending:
        return evidence.top, None
    if not was_sampled_to_the_end(evidence):
        return None, None
    last = evidence.samples_alive[-1]
    sizes = {key: row.resident for key, row in last.rows(Process).items()}
    largest = max(sizes, key=sizes.__getitem__, default=None)
    if largest is None:
        return None, None
    limit, held = memory_limit(evidence), last.row(Cgroup).memory_held or 0
    is_settled = limit and (sizes[largest] > limit / 2 or held >= _NEARLY_FULL * limit)
    return (
        (evidence.processes.get(largest), sizes[largest]) if is_settled or len(sizes) == 1 else (None, None)
    )


def describe_exit(evidence: Evidence) -> str | None:
    """For an end that the recorder did not see, and that was not laid to an OOM kill."""
    ended = evidence.container_exit
    if ended is None or evidence.ending:
        return None
    return f"It ended along with the recorder. {ended['by']} gives its exit code as {ended['status']}."
