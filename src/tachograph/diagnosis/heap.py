"""Questions to the heap's history: what was held at a moment, and what grew between two."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from math import inf
from typing import NamedTuple

from tachograph.common.units import MIB
from tachograph.diagnosis.evidence import Evidence, remembered, remembered_for_each
from tachograph.diagnosis.kills import Kill, fatal_kill, oom_kills
from tachograph.diagnosis.spike import spike
from tachograph.record.frames import is_importing
from tachograph.record.heap import NOTHING_HELD, WHOLE_JOB, HeapState, Holding
from tachograph.record.tables import Process

_SAME_MOMENT = 0.3
_IN_FLIGHT_SECONDS = 1.5
_FILLING_SECONDS = 5
_IMPORTING_SECONDS = 120


class Held(NamedTuple):
    """Either what was held, or by how much that rose."""

    time: float
    holdings: list[Holding]  # largest `size` first
    memory: int  # the job's, as the kernel counts it
    unlisted: int  # at sites too small to store
    retained: int  # freed, but kept by glibc
    unmeasured: tuple[Holding, ...] = ()  # allocated, with no reading yet of how much is in RAM

    @property
    def unexplained(self) -> int:
        return max(
            0, self.memory - sum(holding.size for holding in self.holdings) - self.unlisted - self.retained
        )


@remembered
def imports_ended_at(evidence: Evidence) -> float:
    """When the job's processes had imported their libraries. Most of that is at sites too small to list."""
    totals = []
    for state in evidence.recording.heap.between(0, _IMPORTING_SECONDS):
        sizes = {pid: state.totals[pid].unlisted or 0 for pid in state.totals if state.is_alive(pid)}
        for holding in state.holdings:
            if holding.pid in sizes and not holding.arena and is_importing(holding.stack):
                sizes[holding.pid] += holding.size
        totals.append((state.time, sum(size for size in sizes.values() if size >= 8 * MIB)))
    most = max((size for _, size in totals), default=0)
    return next((time for time, size in totals if most - size <= max(8 * MIB, most / 10)), 0) if most else 0


def held_at(evidence: Evidence, time: float) -> Held:
    return _of_the_living(evidence.recording.heap.at(time))


def held_at_peak(evidence: Evidence) -> Held:
    peak = _of_the_living(evidence.recording.heap.peak())
    kills = [kill for kill in oom_kills(evidence) if kill.is_job]
    at_kill = held_at_kill(evidence, kills[-1]) if kills else None
    return at_kill if at_kill and at_kill.holdings and at_kill.memory >= 0.95 * peak.memory else peak


def held_at_end(evidence: Evidence) -> Held:
    kill = fatal_kill(evidence)
    return held_at_kill(evidence, kill) if kill else _of_the_living(evidence.recording.heap.last())


@remembered_for_each
def held_at_kill(evidence: Evidence, kill: Kill) -> Held:
    """The victim as it was at its death, and the others as they were last seen before it."""
    states = evidence.recording.heap.between(kill.time - 3, kill.time + 60)
    deaths = [(state, pid) for state in states for pid, totals in state.totals.items() if totals.has_died]
    if kill.process:
        deaths = [(state, pid) for state, pid in deaths if pid == kill.process.pid]
    else:
        deaths = sorted(deaths, key=lambda death: sum(held.bytes for held in _of(*death)))[-1:]
    victim = deaths[0][1] if deaths else None
    earlier = [state for state in states if state.time <= kill.time + _SAME_MOMENT]
    # By the last of them, the victim may be letting go of its memory.
    before = _fullest(earlier[-3:])
    held = _of_the_living(before)
    if victim is None:
        return held

    def gained_since(state: HeapState) -> int:
        seen = evidence.at(state.time).row(Process, kill.process.id).resident if kill.process else 0
        return max(0, kill.final_size - seen)

    # Residency that was measured in the middle of a spike is out of date at once.
    sudden = spike(evidence, kill)
    in_flight = [
        holding.allocated_at
        for holding in _of(deaths[0][0], victim)
        if holding.allocated_at and kill.time - holding.allocated_at < _IN_FLIGHT_SECONDS
        if holding.bytes - holding.size > 16 * MIB and not holding.arena
    ]
    start = sudden.start if sudden else max(in_flight, default=None)
    base = before if start is None or start >= before.time else evidence.recording.heap.at(start)
    final = _with_untouched_filled(_of(deaths[0][0], victim), base, gained_since(base))
    others = [holding for holding in held.holdings if holding.pid != victim]
    memory = held.memory + gained_since(before)
    return held._replace(time=kill.time, holdings=_largest_first(others + final), memory=memory)


def being_filled(held: Held) -> Holding | None:
    """A large block that was asked for just before the kill, where samples are too few to show a spike."""
    newest = max(held.holdings, key=lambda holding: holding.allocated_at or 0, default=None)
    if newest is None or newest.arena or held.time - (newest.allocated_at or -inf) > _FILLING_SECONDS:
        return None
    return newest if min(newest.size, newest.bytes - newest.size) >= held.memory / 10 else None


def grown(before: Held, after: Held) -> Held:
    # What had not been measured may have been any of the memory that nothing explained.
    unmeasured = [each._replace(size=min(each.bytes, before.unexplained)) for each in before.unmeasured]
    earlier = {holding.site: holding for holding in before.holdings + unmeasured}
    rises = [
        holding._replace(bytes=holding.bytes - old.bytes, size=holding.size - old.size)
        for holding in after.holdings
        for old in [earlier.get(holding.site, holding._replace(bytes=0, size=0))]
    ]
    changes = (max(0, new - old) for old, new in zip(before[2:5], after[2:5]))
    memory, unlisted, retained = changes
    return Held(after.time, _largest_first(rises), memory, unlisted, retained)


def _of(state: HeapState, pid: int) -> list[Holding]:
    return [holding for holding in state.holdings if holding.pid == pid]


def _fullest(states: Collection[HeapState]) -> HeapState:
    return max(reversed(list(states)), key=lambda state: state.job_memory, default=NOTHING_HELD)


def _of_the_living(state: HeapState) -> Held:
    living = {pid: totals for pid, totals in state.totals.items() if pid != WHOLE_JOB and not totals.has_died}
    return Held(
        state.time,
        _largest_first(holding for holding in state.holdings if holding.pid in living),
        state.job_memory,
        sum(totals.unlisted or 0 for totals in living.values()),
        sum(totals.retained or 0 for totals in living.values()),
        tuple(holding for holding in state.holdings if holding.pid in living and not holding.is_measured),
    )


def _largest_first(holdings: Iterable[Holding]) -> list[Holding]:
    return sorted((holding for holding in holdings if holding.size > 0), key=lambda holding: -holding.size)


def _with_untouched_filled(final: list[Holding], base: HeapState, gained: int) -> list[Holding]:
    """Residency can't be measured after death. What the process gained unseen went to its newest blocks."""
    before = _of(base, final[0].pid) if final and base.is_alive(final[0].pid) else []
    earlier = {holding.site: holding.size for holding in before}
    # A heap that was read only after the recorder's death has no measurements of its own.
    final = [each._replace(size=max(each.size, min(each.bytes, earlier.get(each.site, 0)))) for each in final]
    unseen = gained - (sum(holding.size for holding in final) - sum(holding.size for holding in before))
    filled = []
    for holding in sorted(final, key=lambda holding: -(holding.allocated_at or 0)):
        # Less than nothing, where a block in flight was credited with its site's earlier ratio.
        share = max(
            min(0, earlier.get(holding.site, 0) - holding.size), min(unseen, holding.bytes - holding.size)
        )
        # A remainder that may be only the error of our estimates is not laid on an old reservation.
        is_old = (holding.allocated_at or 0) < base.time
        if (is_old and unseen < max(32 * MIB, gained / 2)) or -16 * MIB < unseen < 0:
            share = 0
        filled.append(holding._replace(size=holding.size + share))
        unseen -= share
    return filled
