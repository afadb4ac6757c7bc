"""It could not start another thread or process."""

from __future__ import annotations

import signal

from tachograph.analysis import thresholds
from tachograph.analysis.node import NodeModel
from tachograph.analysis.output.final_error import final_error
from tachograph.analysis.run import RunModel
from tachograph.analysis.series import increase
from tachograph.common.units import counted
from tachograph.diagnosis.rules import Cause
from tachograph.record.tables import Process

_ERROR = (
    r"(?i)can(?:'|no)t (?:start new thread|fork)|Resource temporarily unavailable|pthread_create"
    r"|thread creation failed|unable to create (?:new )?native thread"
)


def explain(node: NodeModel, run: RunModel) -> Cause | None:
    """It needs a refusal that the cgroup counted, since running out of address space gives the same error."""
    if not node.failed_by_itself and node.status != -signal.SIGSEGV:  # as OpenMP does on its way out
        return None
    readings = [(time, cgroup) for time, cgroup in node.cgroup_readings if cgroup.pids_refused is not None]
    if not readings:
        return None
    since = node.end - thresholds.PID_REFUSAL_SECONDS
    first = next((cgroup for time, cgroup in reversed(readings) if time <= since), readings[0][1])
    last = readings[-1][1]
    refused = increase(first.pids_refused, last.pids_refused)
    said = final_error(node).quote(_ERROR, or_nearby=True)
    if not refused or refused < 0 or said is None:
        return None
    most = last.pids_max or "An unseen number of"
    facts = {
        "limit": f"{most} threads and processes (pids.max). The kernel refused {refused} more.",
        "error": said,
    }
    counts = [
        [it.threads for it in sample.rows(Process).values() if it.threads]
        for sample in node.between(since, node.end)
    ]
    if threads := max(counts, key=sum, default=None):
        facts["job"] = (
            f"At most {counted(sum(threads), 'thread')} seen, in {counted(len(threads), 'process')}."
        )
    advice = (
        "Join or reuse threads instead of starting more, and cap thread pools (OMP_NUM_THREADS). "
        "If they are all needed, raise the limit: --pids-limit in Docker, TasksMax in systemd."
    )
    return Cause("pid_limit", "too many threads or processes", facts, advice)
