"""Which of the job's processes the kernel's OOM killer ended.

The kernel log names its victims. Without it there is only a counter, which also counts neighbours,
so a rise is laid at the job's door only if one of its processes is the likely victim.
"""

from __future__ import annotations

import signal
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from tachograph.diagnosis import container
from tachograph.diagnosis.deaths import failed_the_job, reported_deaths
from tachograph.diagnosis.evidence import Evidence, remembered
from tachograph.diagnosis.monitors import Report, fatal_report
from tachograph.record.events import Event
from tachograph.record.run import ProcessInfo
from tachograph.record.tables import Cgroup, Host, JobTotals, Neighbours, Process, Sample
from tachograph.units import MIB, format_size

_DYING_SECONDS = 0.5
_LOG_LAG_SECONDS = 2
RECORDER_BYTES = 32 * MIB  # the most that our own processes add to a cgroup


@dataclass(frozen=True)
class Kill:
    time: float
    is_job: bool  # False for a neighbour, and where nothing shows whose it was
    process: ProcessInfo | None
    resident: int | None
    scope: str | None  # what ran out: "cgroup" or "host"
    limit: int | None
    is_logged: bool
    with_group: bool = False  # killed only because another process in its cgroup was

    unseen_gain: int = 0  # what an unlogged victim must have taken on after its last sample
    flagged_by: str | None = None  # Docker or Kubernetes, where its word is all the evidence
    report: Report | None = None  # of Ray or Dask, where that did the killing and not the kernel

    @property
    def final_size(self) -> int:
        return (self.resident or 0) + self.unseen_gain

    @property
    def victim_text(self) -> str:
        if self.process is None and self.flagged_by:
            return "The record does not show which process the kernel chose."
        if self.process is None:
            return "a process that ended too soon to be sampled"
        holding = "holding" if self.is_logged else "last seen holding"
        return self.process.label + (f", {holding} {format_size(self.resident)}" if self.resident else "")

    @property
    def source_text(self) -> str:
        if self.is_logged:
            return "The kernel log names the victim."
        if self.flagged_by:
            guess = " The victim is inferred: it was the largest at the last sample." if self.resident else ""
            return f"{self.flagged_by} reports an OOM kill in the container.{guess}"
        return "The cgroup's count of OOM kills rose" + (" as this process ended." if self.process else ".")


class _Rise(NamedTuple):
    start: float
    end: float
    kills: int
    before: Cgroup
    after: Cgroup


@remembered
def oom_kills(evidence: Evidence) -> list[Kill]:
    # The log can name one victim twice; the first entry is the one with its memory.
    entries = {
        (event["pid"], round(event["time"] / 10)): event for event in evidence.events("kernel_oom_kill")[::-1]
    }
    logged = [_from_log(evidence, event) for event in entries.values()]
    counted: list[Kill] = []
    for rise in _rises(evidence):
        if not any(
            rise.start - _LOG_LAG_SECONDS <= kill.time <= rise.end + _LOG_LAG_SECONDS for kill in logged
        ):
            counted += _from_counter(evidence, rise, [kill.process for kill in counted])
    kills = sorted(logged + counted, key=lambda kill: (kill.time, kill.with_group))
    return _with_flagged(evidence, kills) if container.flagged_by(evidence) else kills


@remembered
def fatal_kill(evidence: Evidence) -> Kill | None:
    """The kill that ended the job: of its top process, or of a worker that it could not do without."""
    kills = [kill for kill in oom_kills(evidence) if kill.is_job]
    of_top = next((kill for kill in kills if kill.process is evidence.top and kill.process), None)
    if of_top and of_top.with_group:
        chosen = [
            kill for kill in kills if not kill.with_group and of_top.time - kill.time < _LOG_LAG_SECONDS
        ]
        return chosen[-1] if chosen else of_top
    fatal = [kill for kill in kills if failed_the_job(evidence, kill.time, signal.SIGKILL)]
    if container.flagged_by(evidence) and not evidence.ending:
        last = [kill for kill in kills if container.is_at_the_end(evidence, kill.time)]
        fatal = [kill for kill in last if not kill.with_group] or last
    return of_top or (fatal[-1] if fatal else _by_a_monitor(evidence))


def _by_a_monitor(evidence: Evidence) -> Kill | None:
    """Of several workers that it killed at once, the largest."""
    report = fatal_report(evidence)
    if report is None:
        return None
    kills = [Kill(report.time, True, None, None, None, None, False, report=report)]
    for process in filter(None, (evidence.process_with_pid(pid, report.time) for pid in report.pids)):
        time = min(report.time, process.ended or report.time)
        samples = evidence.between(time - 1 - evidence.about["interval"], time)
        resident = max((sample.row(Process, process.id).resident for sample in samples), default=0)
        kills.append(replace(kills[0], time=time, process=process, resident=resident))
    return max(reversed(kills), key=lambda kill: kill.resident or 0)


def _with_flagged(evidence: Evidence, kills: list[Kill]) -> list[Kill]:
    """The flag tells of one more kill only if no counter saw the end, and no other kill accounts for it."""
    was_counted = evidence.ending and evidence.ending.get("cgroup", {}).get("oom_kill") is not None
    if was_counted or any(kill.is_job or not container.is_at_the_end(evidence, kill.time) for kill in kills):
        return kills
    process, resident = container.likely_victim(evidence)
    limit, last = container.memory_limit(evidence), evidence.last_sample
    held = last.row(Cgroup).memory_held or 0
    # The flag is also set when the host runs out.
    scope = "cgroup" if limit else None
    if _is_host_full(last) and (limit is None or held < 0.9 * limit):
        scope, limit = "host" if limit is None or held < limit / 2 else None, None
    gain = (
        max(0, int(0.98 * limit) - held)
        if limit and held and container.was_sampled_to_the_end(evidence)
        else 0
    )
    flagged_by = container.flagged_by(evidence)
    return [Kill(evidence.end, True, process, resident, scope, limit, False, False, gain, flagged_by)]


def _from_log(evidence: Evidence, event: Event) -> Kill:
    time, pid = event["time"], event["pid"]
    known = evidence.process_with_pid(pid, time) if event["is_job"] else None
    is_ours = any(pid in (start["supervisor"], *start["helpers"]) for start in evidence.events("start"))
    is_job = event["is_job"] or (not is_ours and _unsampled_victim_is_job(evidence, time))
    process = known or ProcessInfo(-1, pid, None, event["name"], time, 0)
    limit = event["limit"] or (
        evidence.at(time).row(Cgroup).memory_max if event["scope"] == "cgroup" else None
    )
    return Kill(time, is_job, process, event["resident"], event["scope"], limit, True, event["with_group"])


def _rises(evidence: Evidence) -> Iterator[_Rise]:
    last: tuple[float, Cgroup] | None = None
    for time, cgroup in evidence.cgroup_readings:
        rise = (cgroup.oom_kill or 0) - (last[1].oom_kill or 0) if last else 0
        if last and rise > 0:
            yield _Rise(last[0], time, rise, last[1], cgroup)
        if cgroup.oom_kill is not None and rise >= 0:
            last = time, cgroup


def _from_counter(evidence: Evidence, rise: _Rise, taken: list[ProcessInfo | None]) -> list[Kill]:
    scope = _scope(evidence, rise)
    limit = rise.after.memory_max if scope == "cgroup" else None
    later = evidence.after(rise.end + _DYING_SECONDS)
    reported = [death.process for death in reported_deaths(evidence) if death.signal == signal.SIGKILL]
    suspects = [
        (
            process.status == -signal.SIGKILL or process in reported,
            _last_resident(evidence, process, rise),
            process,
        )
        for process in evidence.processes.values()
        if process.ended is not None and process.ended > rise.start and process.started <= rise.end
        if process.status in (None, -signal.SIGKILL) and process not in taken
        if (not later.row(Process, process.id).resident if later else True)
    ]
    suspects.sort(key=lambda suspect: suspect[:2], reverse=True)
    kills = [
        Kill(min(rise.end, process.ended or rise.end), True, process, resident, scope, limit, False)
        for was_killed, resident, process in suspects[: rise.kills]
        if _is_likely_victim(evidence, rise, was_killed, resident)
        # It may have grown, or let go of everything, between two looks. The kernel kept its peak.
        or (was_killed and process is evidence.top and _is_over_half(evidence.unsampled_peak, rise.before))
    ]
    is_job = _unsampled_victim_is_job(evidence, rise.end)
    kills = kills or [Kill(rise.end, is_job, None, None, scope, limit, False)]
    return [replace(kills[0], unseen_gain=_unseen_gain(evidence, rise, kills[0])), *kills[1:]]


def _unseen_gain(evidence: Evidence, rise: _Rise, kill: Kill) -> int:
    """The limit was reached, so the room that was left went either to the victim or to what outlived it."""
    ended = kill.process.ended if kill.process and kill.process.ended else rise.end
    after = next((cgroup for time, cgroup in evidence.cgroup_readings if time >= ended), rise.after)
    recent = [
        cgroup.memory_held or 0
        for time, cgroup in evidence.cgroup_readings
        if rise.start - 0.3 <= time <= rise.end
    ]
    if kill.limit is None:
        return max(0, evidence.unsampled_peak - (kill.resident or 0))
    usable = int(0.98 * kill.limit)  # page tables and the last of the cache take the rest
    return max(0, usable - max(*recent, (after.memory_held or 0) + (kill.resident or 0)))


def _last_resident(evidence: Evidence, process: ProcessInfo, rise: _Rise) -> int:
    sizes = (
        sample.row(Process, process.id).resident for sample in evidence.between(rise.start - 0.3, rise.end)
    )
    return max(sizes, default=0)


def _is_likely_victim(evidence: Evidence, rise: _Rise, was_killed: bool, resident: int) -> bool:
    if _has_own_cgroup(evidence) or _is_over_half(resident, rise.before):
        return True
    later = evidence.after(rise.end + _DYING_SECONDS) or evidence.at(rise.end + _DYING_SECONDS)
    outside, outside_later = _held_outside(evidence.at(rise.start)), _held_outside(later)
    # Something larger went away at that moment. Neighbours in another pid namespace show only like this.
    if outside is not None and outside - (outside_later or 0) > resident + RECORDER_BYTES:
        return False
    is_largest = outside is not None and resident > outside
    present, departed = _neighbours(evidence, rise.start, rise.end)
    if departed is None or departed >= rise.kills:
        return was_killed and is_largest and departed is None
    return was_killed or is_largest or present == 0


def _is_over_half(size: int, cgroup: Cgroup) -> bool:
    """The kernel picks the largest process, and this one must have been it."""
    return cgroup.memory_max is not None and size > cgroup.memory_max / 2


def _held_outside(sample: Sample) -> int | None:
    anon, job = sample.row(Cgroup).memory_anon, sample.row(JobTotals).memory
    return None if anon is None or job is None else max(0, anon - job)


def _unsampled_victim_is_job(evidence: Evidence, time: float) -> bool:
    cgroup = next((cgroup for then, cgroup in reversed(evidence.cgroup_readings) if then <= time), Cgroup())
    return _has_own_cgroup(evidence) or _is_over_half(evidence.unsampled_peak, cgroup)


def _has_own_cgroup(evidence: Evidence) -> bool:
    return bool(evidence.about["limits_set"]["memory"])


def _neighbours(evidence: Evidence, start: float, end: float) -> tuple[int | None, int | None]:
    """How many were there before, and how many left around then."""
    first = evidence.at(start).row(Neighbours)
    last = (evidence.after(end + _DYING_SECONDS) or evidence.at(end + _DYING_SECONDS)).row(Neighbours)
    if last.departed is None:
        return None, None
    return last.present if first.present is None else first.present, last.departed - (first.departed or 0)


def _is_host_full(sample: Sample) -> bool:
    """The job's own size counts too, since the host's figure can lag on a machine that is thrashing."""
    host = sample.row(Host)
    if host.memory_total is None or host.memory_available is None:
        return False
    return (
        host.memory_available < host.memory_total / 10
        or (sample.row(JobTotals).memory or 0) > 0.8 * host.memory_total
    )


def _scope(evidence: Evidence, rise: _Rise) -> str | None:
    earlier = evidence.at(rise.start - 1).row(Cgroup)
    column = "memory_limit_hits" if rise.after.oom is None else "oom"
    counts = [getattr(cgroup, column) for cgroup in (earlier, rise.before, rise.after)]
    hit_limit = counts[-1] is not None and any(count is not None and count < counts[-1] for count in counts)
    host_was_full = any(map(_is_host_full, evidence.between(rise.start - 1, rise.end)))
    # In v1, reclaiming cache counts as hitting the limit too.
    if rise.after.memory_max and hit_limit and (column == "oom" or not host_was_full):
        return "cgroup"
    return "host" if host_was_full and not hit_limit else None
