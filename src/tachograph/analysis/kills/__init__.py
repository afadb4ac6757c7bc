"""Which of the job's processes were killed when memory ran out. Each kind of evidence has a file."""

from __future__ import annotations

import signal

from tachograph.analysis import thresholds
from tachograph.analysis.deaths import failed_the_job, is_reported
from tachograph.analysis.kills import counted, flagged, logged, monitors
from tachograph.analysis.kills.model import Kill
from tachograph.analysis.node import NodeModel, cached
from tachograph.record.events import KernelOomKill

__all__ = ["Kill", "child_kills", "fatal_kill", "hides_a_kill", "job_kills", "kernel_kills", "oom_kills"]


@cached
def oom_kills(node: NodeModel) -> list[Kill]:
    """The kernel's kills, and those of Ray's and Dask's own monitors, in order of time."""
    by_kernel = kernel_kills(node)
    # A worker that its monitor had only just given up on dies once.
    by_monitors = [
        kill for kill in monitors.kills(node) if not any(kill.process is other.process for other in by_kernel)
    ]
    return sorted(by_kernel + by_monitors, key=_order)


@cached
def kernel_kills(node: NodeModel) -> list[Kill]:
    named = logged.kills(node)
    kills = sorted(named + counted.kills(node, named), key=_order)
    only_flagged = flagged.kill(node, kills)
    return [only_flagged] if only_flagged else kills


def job_kills(node: NodeModel) -> list[Kill]:
    """The kills of the job's own processes."""
    return [kill for kill in oom_kills(node) if kill.is_job]


@cached
def fatal_kill(node: NodeModel) -> Kill | None:
    """The kill that ended the job: of its top process, or of a worker that it could not do without."""
    kills = [kill for kill in kernel_kills(node) if kill.is_job]
    of_top = next((kill for kill in kills if kill.process is node.top and kill.process), None)
    if of_top and of_top.with_group:
        chosen = [
            it for it in kills if not it.with_group and of_top.time - it.time < thresholds.GROUP_KILL_SECONDS
        ]
        return chosen[-1] if chosen else of_top
    fatal = [
        kill
        for kill in kills[-thresholds.MAX_DEATHS :]
        if failed_the_job(node, kill.time, signal.SIGKILL, kill.process)
    ]
    fatal = [kill for kill in fatal if is_reported(node, kill.process)] or fatal
    if flagged.by(node) and not node.ending:
        last = [kill for kill in kills if node.is_at_the_end(kill.time)]
        fatal = [kill for kill in last if not kill.with_group] or last
    return of_top or (fatal[-1] if fatal else monitors.kill_in_final_error(node))


def child_kills(node: NodeModel) -> list[Kill]:
    """The kills of the job's processes other than its top one."""
    return [
        kill
        for kill in job_kills(node)
        if not kill.with_group and (kill.process is None or kill.process is not node.top)
        if kill.process or not kill.flagged_by  # a platform's flag alone does not show that it was a child
    ]


def hides_a_kill(node: NodeModel) -> bool:
    """Whether it exited with 0 though the kernel killed a child. The counters spare reading most runs."""
    was_any = node.cgroup_at_start.oom_kill != node.cgroup_at_exit.oom_kill or node.has(KernelOomKill)
    return node.status == 0 and was_any and any(not kill.monitor for kill in child_kills(node))


def _order(kill: Kill) -> tuple[float, bool]:
    return kill.time, kill.with_group
