"""Kills that only the cgroup's counter shows.

It also counts neighbours, so a rise is the job's only if one of its processes is the likely victim.
"""

from __future__ import annotations

import signal
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tachograph.analysis import thresholds
from tachograph.analysis.deaths import is_wrapper, reported_deaths
from tachograph.analysis.kills.model import (
    Kill,
    has_own_cgroup,
    host_may_have_run_out,
    must_be_victim,
    unsampled_victim_is_job,
)
from tachograph.analysis.node import NodeModel
from tachograph.analysis.series import increase
from tachograph.record.run import ProcessInfo
from tachograph.record.tables import Cgroup, JobTotals, Neighbours, Process, Sample


class _CounterRise(NamedTuple):
    """Two readings between which the count of kills rose."""

    start: float
    end: float
    kills: int
    before: Cgroup
    after: Cgroup


class _Suspect(NamedTuple):
    """A process that may have been the victim. The first three fields rank it."""

    ended_at_once: bool
    was_killed: bool
    resident: int
    process: ProcessInfo


def kills(node: NodeModel, logged: list[Kill]) -> list[Kill]:
    found: list[Kill] = []
    taken = {kill.process.id for kill in logged if kill.process}
    for rise, present in _with_those_present(node, _rises(node)):
        # The log is read once a sample, however late that comes.
        following = node.after(rise.end)
        read_by = (following.time if following else node.end) + thresholds.PROBE_LAG_SECONDS
        if not any(rise.start - thresholds.PROBE_LAG_SECONDS <= kill.time <= read_by for kill in logged):
            new = _kills_in(node, rise, [process for process in present if process.id not in taken])
            taken.update(kill.process.id for kill in new if kill.process)
            found += new
    return found


def _rises(node: NodeModel) -> Iterator[_CounterRise]:
    last: tuple[float, Cgroup] | None = None
    for time, cgroup in node.cgroup_readings:
        rise = increase(last[1].oom_kill, cgroup.oom_kill) if last else None
        if last and rise and rise > 0:
            yield _CounterRise(last[0], time, rise, last[1], cgroup)
        if cgroup.oom_kill is not None and (rise is None or rise >= 0):
            last = time, cgroup


def _with_those_present(
    node: NodeModel, rises: Iterator[_CounterRise]
) -> Iterator[tuple[_CounterRise, list[ProcessInfo]]]:
    """Each rise with the processes that have ended since. In one pass, as a job may have many of both."""
    to_come = deque(sorted(node.processes.values(), key=lambda process: process.started))
    present: list[ProcessInfo] = []
    for rise in rises:
        while to_come and to_come[0].started <= rise.end:
            present.append(to_come.popleft())
        present = [
            it
            for it in present
            if it.ended is not None and it.ended > rise.start - thresholds.PROBE_LAG_SECONDS
        ]
        yield rise, present


def _kills_in(node: NodeModel, rise: _CounterRise, present: list[ProcessInfo]) -> list[Kill]:
    scope = _scope(node, rise)
    unnamed = Kill(rise.end, True, scope=scope, limit=rise.after.memory_max if scope == "cgroup" else None)
    first, *others = [
        replace(unnamed, time=min(rise.end, process.ended or rise.end), process=process, resident=resident)
        for _, was_killed, resident, process in _suspects(node, rise, present)[: rise.kills]
        if _is_likely_victim(node, rise, process, was_killed, resident)
    ] or [replace(unnamed, is_job=unsampled_victim_is_job(node, rise.end))]
    return [replace(first, unseen_gain=_unseen_gain(node, rise, first)), *others]


def _suspects(node: NodeModel, rise: _CounterRise, present: list[ProcessInfo]) -> list[_Suspect]:
    """The processes that ended around then, and not of their own accord. The likeliest come first."""
    reported = [death.process for death in reported_deaths(node) if death.signal == signal.SIGKILL]
    suspects = []
    for process in present:
        if process.status in (None, -signal.SIGKILL) and not is_wrapper(process):
            was_killed = process.status == -signal.SIGKILL or process in reported
            at_once = _ended_in(node, process, rise.start, rise.end)
            lately = _ended_in(
                node,
                process,
                rise.start - thresholds.PROBE_LAG_SECONDS,
                rise.end + thresholds.PROBE_LAG_SECONDS,
            )
            if at_once or (was_killed and lately):
                recent = node.between(
                    _last_whole(node, process, rise).time - thresholds.SAME_MOMENT_SECONDS, rise.end
                )
                resident = max((sample.row(Process, process.id).resident for sample in recent), default=0)
                suspects.append(_Suspect(at_once, was_killed, resident, process))
    return sorted(suspects, key=lambda suspect: suspect[:3], reverse=True)


def _ended_in(node: NodeModel, process: ProcessInfo, start: float, end: float) -> bool:
    """Whether it died then. A large process is slow to end, but lets go of its memory at once."""
    later = node.after(end + thresholds.DYING_SECONDS)
    has_let_go = later is None or not later.row(Process, process.id).resident
    return process.ended is not None and process.ended > start and has_let_go


def _last_whole(node: NodeModel, process: ProcessInfo, rise: _CounterRise) -> Sample:
    """The last sample before the kill. In a later one, a dying process's memory looks like a neighbour's."""
    recent = reversed(node.between(rise.start - thresholds.PROBE_LAG_SECONDS, rise.start))
    return next((it for it in recent if it.row(Process, process.id).resident), node.at(rise.start))


def _is_likely_victim(
    node: NodeModel, rise: _CounterRise, process: ProcessInfo, was_killed: bool, resident: int
) -> bool:
    is_top = process is node.top
    # It may have grown, or let go of everything, between two looks. The kernel kept its peak.
    largest = max(resident, node.unsampled_peak if is_top and was_killed else 0)
    if has_own_cgroup(node) or must_be_victim(largest, rise.before):
        return True
    if is_top and _was_never_large_enough(node, rise):
        return False
    later = node.after(rise.end + thresholds.DYING_SECONDS) or node.at(rise.end + thresholds.DYING_SECONDS)
    earlier = _last_whole(node, process, rise)
    outside = _held_outside(earlier)
    left_outside = _held_outside(later) or 0  # with the job gone, all of it may have
    # Something larger went away at that moment. Neighbours in another pid namespace show only like this.
    if outside is not None and outside - left_outside > resident + thresholds.RECORDER_BYTES:
        return False
    is_largest = outside is not None and resident > outside
    before, after = earlier.row(Neighbours), later.row(Neighbours)
    if after.departed is None:
        return was_killed and is_largest
    if after.departed - (before.departed or 0) >= rise.kills:
        return False
    return was_killed or is_largest or (after.present if before.present is None else before.present) == 0


def _was_never_large_enough(node: NodeModel, rise: _CounterRise) -> bool:
    """Whether the job was too small to have freed what was freed, as where a brief neighbour was killed."""
    peak, limit = node.exit.max_rss if node.exit else None, rise.after.memory_max
    left = [
        cgroup.memory_held
        for time, cgroup in node.cgroup_readings
        if time >= rise.end and cgroup.memory_held is not None
    ]
    if not peak or not limit or not left or _scope(node, rise) != "cgroup":
        return False
    ended = sum(
        process.ended is not None and process.ended > rise.start for process in node.processes.values()
    )
    # A deleted tmpfs file is freed with its process, and is no part of its size.
    freed = limit - max(min(left), rise.before.memory_shmem or 0)
    return peak * ended < thresholds.TOO_SMALL_VICTIM_SHARE * freed


def _held_outside(sample: Sample) -> int | None:
    anon, job = sample.row(Cgroup).memory_anon, sample.row(JobTotals).memory
    return None if anon is None or job is None else max(0, anon - job)


def _unseen_gain(node: NodeModel, rise: _CounterRise, kill: Kill) -> int:
    """What the victim took unseen: all the room under the limit, but for what outlived it."""
    resident, readings = kill.final_size, node.cgroup_readings
    if kill.limit is None:
        return max(0, node.unsampled_peak - resident)
    ended = kill.process.ended if kill.process and kill.process.ended else rise.end
    after = next((cgroup for time, cgroup in readings if time >= ended), rise.after)
    recent = [
        cgroup.memory_held
        for time, cgroup in readings
        if cgroup.memory_held is not None and rise.start - thresholds.SAME_MOMENT_SECONDS <= time <= rise.end
        # A dying process reads as empty while the cgroup still counts all that it had gained.
        if not resident or not kill.process or node.at(time).row(Process, kill.process.id).resident
    ]
    accounted_for = max([*recent, (after.memory_held or 0) + resident])
    return max(0, int(thresholds.USABLE_SHARE * kill.limit) - accounted_for)


def _scope(node: NodeModel, rise: _CounterRise) -> str | None:
    """What ran out, if the counters show that."""
    earlier = node.at(rise.start - thresholds.LIMIT_HIT_SECONDS).row(Cgroup)
    column = "memory_limit_hits" if rise.after.oom is None else "oom"
    counts = [getattr(cgroup, column) for cgroup in (earlier, rise.before, rise.after)]
    hit_limit = counts[-1] is not None and any(count is not None and count < counts[-1] for count in counts)
    host_was_full = any(
        map(host_may_have_run_out, node.between(rise.start - thresholds.LIMIT_HIT_SECONDS, rise.end))
    )
    # In v1, reclaiming cache counts as hitting the limit too.
    if rise.after.memory_max and hit_limit and (column == "oom" or not host_was_full):
        return "cgroup"
    return "host" if host_was_full and not hit_limit else None
