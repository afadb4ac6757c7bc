"""Kills that only the cgroup's counter shows.

It also counts neighbours, so a rise is the job's only if one of its processes is the likely victim.
"""

from __future__ import annotations

import signal
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tachograph.common.units import MIB
from tachograph.diagnosis.deaths import is_wrapper, reported_deaths
from tachograph.diagnosis.evidence import Evidence
from tachograph.diagnosis.kills import limits
from tachograph.diagnosis.kills.kill import Kill
from tachograph.record.run import ProcessInfo
from tachograph.record.tables import Cgroup, JobTotals, Neighbours, Process, Sample

RECORDER_BYTES = 32 * MIB  # the most that our own processes add to a cgroup

_DYING_SECONDS = 0.5
_LAG_SECONDS = 2  # by which one probe's reading may trail another's, or a death its signal, under load


class _Rise(NamedTuple):
    start: float
    end: float
    kills: int
    before: Cgroup
    after: Cgroup


class _Suspect(NamedTuple):
    ended_at_once: bool
    was_killed: bool
    resident: int
    process: ProcessInfo


def kills(evidence: Evidence, logged: list[Kill]) -> list[Kill]:
    found: list[Kill] = []
    taken = {kill.process.id for kill in logged if kill.process}
    for rise, present in _with_those_present(evidence, _rises(evidence)):
        # The log is read once a sample, however late that comes.
        following = evidence.after(rise.end)
        read_by = (following.time if following else evidence.end) + _LAG_SECONDS
        if not any(rise.start - _LAG_SECONDS <= kill.time <= read_by for kill in logged):
            new = _kills_in(evidence, rise, [process for process in present if process.id not in taken])
            taken.update(kill.process.id for kill in new if kill.process)
            found += new
    return found


def _rises(evidence: Evidence) -> Iterator[_Rise]:
    last: tuple[float, Cgroup] | None = None
    for time, cgroup in evidence.cgroup_readings:
        rise = (cgroup.oom_kill or 0) - (last[1].oom_kill or 0) if last else 0
        if last and rise > 0:
            yield _Rise(last[0], time, rise, last[1], cgroup)
        if cgroup.oom_kill is not None and rise >= 0:
            last = time, cgroup


def _with_those_present(
    evidence: Evidence, rises: Iterator[_Rise]
) -> Iterator[tuple[_Rise, list[ProcessInfo]]]:
    """Of the processes that have ended since. In one pass, as a job may have many of both."""
    to_come = deque(sorted(evidence.processes.values(), key=lambda process: process.started))
    present: list[ProcessInfo] = []
    for rise in rises:
        while to_come and to_come[0].started <= rise.end:
            present.append(to_come.popleft())
        present = [it for it in present if it.ended is not None and it.ended > rise.start - _LAG_SECONDS]
        yield rise, present


def _kills_in(evidence: Evidence, rise: _Rise, present: list[ProcessInfo]) -> list[Kill]:
    scope = _scope(evidence, rise)
    unnamed = Kill(rise.end, True, scope=scope, limit=rise.after.memory_max if scope == "cgroup" else None)
    first, *others = [
        replace(unnamed, time=min(rise.end, process.ended or rise.end), process=process, resident=resident)
        for _, was_killed, resident, process in _suspects(evidence, rise, present)[: rise.kills]
        if _is_likely_victim(evidence, rise, process, was_killed, resident)
    ] or [replace(unnamed, is_job=limits.unsampled_victim_is_job(evidence, rise.end))]
    return [replace(first, unseen_gain=_unseen_gain(evidence, rise, first)), *others]


def _suspects(evidence: Evidence, rise: _Rise, present: list[ProcessInfo]) -> list[_Suspect]:
    """The processes that ended around then, and not of their own accord. The likeliest come first."""
    reported = [death.process for death in reported_deaths(evidence) if death.signal == signal.SIGKILL]
    suspects = []
    for process in present:
        if process.status in (None, -signal.SIGKILL) and not is_wrapper(process):
            was_killed = process.status == -signal.SIGKILL or process in reported
            at_once = _ended_in(evidence, process, rise.start, rise.end)
            lately = _ended_in(evidence, process, rise.start - _LAG_SECONDS, rise.end + _LAG_SECONDS)
            if at_once or (was_killed and lately):
                recent = evidence.between(_last_whole(evidence, process, rise).time - 0.3, rise.end)
                resident = max((sample.row(Process, process.id).resident for sample in recent), default=0)
                suspects.append(_Suspect(at_once, was_killed, resident, process))
    return sorted(suspects, key=lambda suspect: suspect[:3], reverse=True)


def _ended_in(evidence: Evidence, process: ProcessInfo, start: float, end: float) -> bool:
    """A large process is slow to end, but is seen to have let go of its memory at once."""
    later = evidence.after(end + _DYING_SECONDS)
    has_let_go = later is None or not later.row(Process, process.id).resident
    return process.ended is not None and process.ended > start and has_let_go


def _last_whole(evidence: Evidence, process: ProcessInfo, rise: _Rise) -> Sample:
    """The last sample before the kill. In a later one, a dying process's memory looks like a neighbour's."""
    recent = reversed(evidence.between(rise.start - _LAG_SECONDS, rise.start))
    return next((it for it in recent if it.row(Process, process.id).resident), evidence.at(rise.start))


def _is_likely_victim(
    evidence: Evidence, rise: _Rise, process: ProcessInfo, was_killed: bool, resident: int
) -> bool:
    is_top = process is evidence.top
    # It may have grown, or let go of everything, between two looks. The kernel kept its peak.
    largest = max(resident, evidence.unsampled_peak if is_top and was_killed else 0)
    if limits.has_own_cgroup(evidence) or limits.is_over_half(largest, rise.before):
        return True
    if is_top and _was_never_large_enough(evidence, rise):
        return False
    later = evidence.after(rise.end + _DYING_SECONDS) or evidence.at(rise.end + _DYING_SECONDS)
    earlier = _last_whole(evidence, process, rise)
    outside = _held_outside(earlier)
    # Something larger went away at that moment. Neighbours in another pid namespace show only like this.
    if outside is not None and outside - (_held_outside(later) or 0) > resident + RECORDER_BYTES:
        return False
    is_largest = outside is not None and resident > outside
    before, after = earlier.row(Neighbours), later.row(Neighbours)
    if after.departed is None:
        return was_killed and is_largest
    if after.departed - (before.departed or 0) >= rise.kills:
        return False
    return was_killed or is_largest or (after.present if before.present is None else before.present) == 0


def _was_never_large_enough(evidence: Evidence, rise: _Rise) -> bool:
    """To have freed what was freed. A neighbour that came and went between two samples shows only so."""
    peak, limit = (evidence.ending or {}).get("max_rss"), rise.after.memory_max
    left = [
        cgroup.memory_held
        for time, cgroup in evidence.cgroup_readings
        if time >= rise.end and cgroup.memory_held is not None
    ]
    if not peak or not limit or not left or _scope(evidence, rise) != "cgroup":
        return False
    ended = sum((process.ended or 0) > rise.start for process in evidence.processes.values())
    # A deleted tmpfs file is freed with its process, and is no part of its size.
    freed = limit - max(min(left), rise.before.memory_shmem or 0)
    return bool(peak * ended < freed / 4)


def _held_outside(sample: Sample) -> int | None:
    anon, job = sample.row(Cgroup).memory_anon, sample.row(JobTotals).memory
    return None if anon is None or job is None else max(0, anon - job)


def _unseen_gain(evidence: Evidence, rise: _Rise, kill: Kill) -> int:
    """The limit was reached, so the room that was left went either to the victim or to what outlived it."""
    resident, readings = kill.resident or 0, evidence.cgroup_readings
    if kill.limit is None:
        return max(0, evidence.unsampled_peak - resident)
    ended = kill.process.ended if kill.process and kill.process.ended else rise.end
    after = next((cgroup for time, cgroup in readings if time >= ended), rise.after)
    recent = [
        cgroup.memory_held or 0
        for time, cgroup in readings
        if rise.start - 0.3 <= time <= rise.end
        # A dying process reads as empty while the cgroup still counts all that it had gained.
        if not resident or not kill.process or evidence.at(time).row(Process, kill.process.id).resident
    ]
    accounted_for = max([*recent, (after.memory_held or 0) + resident])
    return max(0, int(limits.USABLE_SHARE * kill.limit) - accounted_for)


def _scope(evidence: Evidence, rise: _Rise) -> str | None:
    earlier = evidence.at(rise.start - 1).row(Cgroup)
    column = "memory_limit_hits" if rise.after.oom is None else "oom"
    counts = [getattr(cgroup, column) for cgroup in (earlier, rise.before, rise.after)]
    hit_limit = counts[-1] is not None and any(count is not None and count < counts[-1] for count in counts)
    host_was_full = any(map(limits.is_host_full, evidence.between(rise.start - 1, rise.end)))
    # In v1, reclaiming cache counts as hitting the limit too.
    if rise.after.memory_max and hit_limit and (column == "oom" or not host_was_full):
        return "cgroup"
    return "host" if host_was_full and not hit_limit else None
