"""Which of the job's processes were killed for want of memory. Each kind of evidence has a file."""

from __future__ import annotations

import signal

from tachograph.diagnosis.deaths import failed_the_job
from tachograph.diagnosis.evidence import Evidence, remembered
from tachograph.diagnosis.kills import counted, flagged, logged, monitors
from tachograph.diagnosis.kills.kill import Kill
from tachograph.record.events import JobExited, JobStarted

__all__ = ["Kill", "child_kills", "fatal_kill", "hides_a_kill", "kernel_kills", "oom_kills"]

_GROUP_SECONDS = 2  # from the kill that the kernel chose to the last of its group


@remembered
def oom_kills(evidence: Evidence) -> list[Kill]:
    """The kernel's, and those of Ray's and Dask's own monitors."""
    by_kernel = kernel_kills(evidence)
    # A worker that its monitor had only just given up on dies once.
    by_monitors = [
        kill
        for kill in monitors.kills(evidence)
        if not any(kill.process is other.process for other in by_kernel)
    ]
    return sorted(by_kernel + by_monitors, key=_order)


@remembered
def kernel_kills(evidence: Evidence) -> list[Kill]:
    named = logged.kills(evidence)
    kills = sorted(named + counted.kills(evidence, named), key=_order)
    only_flagged = flagged.kill(evidence, kills)
    return [only_flagged] if only_flagged else kills


@remembered
def fatal_kill(evidence: Evidence) -> Kill | None:
    """The kill that ended the job: of its top process, or of a worker that it could not do without."""
    kills = [kill for kill in kernel_kills(evidence) if kill.is_job]
    of_top = next((kill for kill in kills if kill.process is evidence.top and kill.process), None)
    if of_top and of_top.with_group:
        chosen = [kill for kill in kills if not kill.with_group and of_top.time - kill.time < _GROUP_SECONDS]
        return chosen[-1] if chosen else of_top
    fatal = [kill for kill in kills if failed_the_job(evidence, kill.time, signal.SIGKILL)]
    if flagged.by(evidence) and not evidence.ending:
        last = [kill for kill in kills if evidence.is_at_the_end(kill.time)]
        fatal = [kill for kill in last if not kill.with_group] or last
    return of_top or (fatal[-1] if fatal else monitors.fatal_kill(evidence))


def child_kills(evidence: Evidence) -> list[Kill]:
    """Of the job's processes other than its top one."""
    return [
        kill
        for kill in oom_kills(evidence)
        if kill.is_job and not kill.with_group and (kill.process is None or kill.process is not evidence.top)
        if kill.process or not kill.flagged_by  # a platform's flag alone does not show that it was a child
    ]


def hides_a_kill(evidence: Evidence) -> bool:
    """Whether it exited with 0 though the kernel killed a child. The counters spare reading most runs."""
    before, after = (
        (evidence.recording.first(kind) or {}).get("cgroup", {}) for kind in (JobStarted, JobExited)
    )
    was_any = before.get("oom_kill") != after.get("oom_kill") or evidence.events("kernel_oom_kill")
    return evidence.status == 0 and bool(was_any) and any(not kill.monitor for kill in child_kills(evidence))


def _order(kill: Kill) -> tuple[float, bool]:
    return kill.time, kill.with_group
