"""It could not start another thread or process."""

from __future__ import annotations

import signal

from tachograph.common.units import counted
from tachograph.diagnosis.evidence import Evidence
from tachograph.diagnosis.last_words import last_words
from tachograph.diagnosis.verdict import Cause
from tachograph.record.tables import Process

_ERROR = (
    r"(?i)can(?:'|no)t (?:start new thread|fork)|Resource temporarily unavailable|pthread_create"
    r"|thread creation failed|unable to create (?:new )?native thread"
)
_RECENT_SECONDS = 30


def explain(evidence: Evidence) -> Cause | None:
    """The message alone is not enough, since want of address space gives the same one."""
    if not evidence.gave_up and evidence.status != -signal.SIGSEGV:  # as OpenMP does on its way out
        return None
    readings = [
        (time, cgroup) for time, cgroup in evidence.cgroup_readings if cgroup.pids_refused is not None
    ]
    if not readings:
        return None
    earlier = (cgroup for time, cgroup in reversed(readings) if time <= evidence.end - _RECENT_SECONDS)
    first, last = next(earlier, readings[0][1]), readings[-1][1]
    refused = (last.pids_refused or 0) - (first.pids_refused or 0)
    said = last_words(evidence).quote(_ERROR, or_nearby=True)
    if refused <= 0 or said is None:
        return None
    most = last.pids_max or "An unseen number of"
    facts = {
        "limit": f"{most} threads and processes (pids.max). The kernel refused {refused} more.",
        "error": said,
    }
    recent = evidence.between(evidence.end - _RECENT_SECONDS, evidence.end)
    counts = [[process.threads or 0 for process in sample.rows(Process).values()] for sample in recent]
    if threads := max(counts, key=sum, default=None):
        facts["job"] = (
            f"At most {counted(sum(threads), 'thread')} seen, in {counted(len(threads), 'process')}."
        )
    advice = (
        "Join or reuse threads instead of starting more, and cap thread pools (OMP_NUM_THREADS). "
        "If they are all needed, raise the limit: --pids-limit in Docker, TasksMax in systemd."
    )
    return Cause("pid_limit", "too many threads or processes", facts, advice)
