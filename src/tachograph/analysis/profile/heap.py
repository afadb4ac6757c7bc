"""Profiles of a job's host memory, from the heap's history: at a moment, the peak, a kill and the end."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace

from tachograph.analysis import thresholds
from tachograph.analysis.episodes.spike import spike_before
from tachograph.analysis.kills import Kill, fatal_kill, job_kills
from tachograph.analysis.node import NodeModel, cached_for_each
from tachograph.analysis.profile.model import Account, Profile, largest_first
from tachograph.record.heap import NO_SNAPSHOT, HeapState, StackTotal
from tachograph.record.tables import Process


def at(node: NodeModel, time: float) -> Profile:
    return _of_the_job(node, node.recording.heap.at(time))


def at_each(node: NodeModel, times: Iterable[float]) -> list[Profile]:
    """In order of time, and without repeats."""
    return [_of_the_job(node, state) for state in node.recording.heap.at_each(times)]


def at_peak(node: NodeModel) -> Profile:
    peak, kills = _of_the_job(node, node.recording.heap.peak()), job_kills(node)
    final = at_kill(node, kills[-1]) if kills else None
    if (
        final
        and final.entries
        and final.account.counted >= thresholds.KILL_IS_PEAK_SHARE * peak.account.counted
    ):
        return final
    return peak


def at_end(node: NodeModel) -> Profile:
    kill = fatal_kill(node)
    return at_kill(node, kill) if kill else _of_the_job(node, node.recording.heap.last())


@cached_for_each
def at_kill(node: NodeModel, kill: Kill) -> Profile:
    """The victim as it was at its death, and the others as they were last seen before it."""
    history = node.recording.heap
    states = history.between(
        kill.time - thresholds.HEAP_BEFORE_KILL_SECONDS, kill.time + thresholds.HEAP_AFTER_KILL_SECONDS
    )
    earlier = [state for state in states if state.time <= kill.time + thresholds.SAME_MOMENT_SECONDS]
    recent = earlier[-thresholds.HEAP_LAST_SNAPSHOTS :]
    before = max(reversed(recent), key=lambda state: state.job_memory, default=NO_SNAPSHOT)
    profile, death = _of_the_job(node, before), _at_its_death(states, kill)
    if death is None:
        return profile
    victim, entries = death

    def gained_since(state: HeapState) -> int:
        seen = node.at(state.time).row(Process, kill.process.id).resident if kill.process else 0
        return max(0, kill.final_size - seen)

    # Residency that was measured in the middle of a spike is out of date at once.
    spike = spike_before(node, kill)
    in_flight = [
        entry.allocated_at
        for entry in entries
        if entry.allocated_at and kill.time - entry.allocated_at < thresholds.IN_FLIGHT_SECONDS
        if entry.untouched > thresholds.IN_FLIGHT_BYTES and not entry.arena
    ]
    start = spike.start if spike else max(in_flight, default=None)
    base = before if start is None or start >= before.time else history.at(start)
    final = _with_unseen_gain(entries, base, gained_since(base))
    others = [entry for entry in profile.entries if entry.pid != victim]
    counted = profile.account.counted + gained_since(before)
    account = profile.account._replace(counted=counted, is_known=counted > 0)
    return replace(profile, time=kill.time, entries=largest_first(others + final), account=account)


def being_filled(profile: Profile) -> StackTotal | None:
    """A large block that was asked for just before the kill, where samples are too few to show a spike."""
    newest = max(profile.entries, key=_allocation_time, default=None)
    if newest is None or newest.arena or not newest.allocated_at:
        return None
    is_large = min(newest.amount, newest.untouched) >= thresholds.FILLING_SHARE * profile.account.counted
    return newest if is_large and profile.time - newest.allocated_at <= thresholds.FILLING_SECONDS else None


def of_processes(node: NodeModel, state: HeapState, pids: Collection[int], counted: int) -> Profile:
    """The part of a snapshot that belongs to those processes, for which the kernel `counted` so much."""
    entries = [entry for entry in state.entries if entry.pid in pids]
    return Profile(
        node.name,
        largest_first(entries),
        state.time,
        account=Account(counted, state.unlisted(pids), state.retained(pids), is_known=counted > 0),
        unmeasured=tuple(entry for entry in entries if not entry.is_measured),
    )


def _of_the_job(node: NodeModel, state: HeapState) -> Profile:
    return of_processes(node, state, state.living, state.job_memory)


def _at_its_death(states: list[HeapState], kill: Kill) -> tuple[int, list[StackTotal]] | None:
    """The victim's pid and last entries. Where nothing names it, it is the largest process that died."""
    deaths = [
        (pid, state.entries_of(pid)) for state in states for pid, it in state.totals.items() if it.has_died
    ]
    if kill.process:
        return next((death for death in deaths if death[0] == kill.process.pid), None)
    return max(reversed(deaths), key=lambda death: sum(entry.requested for entry in death[1]), default=None)


def _allocation_time(entry: StackTotal) -> float:
    """When its latest large block was allocated. One with no such block counts as the oldest."""
    return entry.allocated_at or 0


def _with_unseen_gain(final: list[StackTotal], base: HeapState, gained: int) -> list[StackTotal]:
    """A dead process's entries, with what it gained unseen laid on its newest blocks.

    Residency can't be measured after death.
    """
    before = base.entries_of(final[0].pid) if final and base.is_alive(final[0].pid) else []
    earlier = {entry.site: entry.amount for entry in before}
    # A heap that was read only after the recorder's death has no measurements of its own.
    final = [it._replace(amount=max(it.amount, min(it.requested, earlier.get(it.site, 0)))) for it in final]
    unseen = gained - (sum(entry.amount for entry in final) - sum(entry.amount for entry in before))
    filled = []
    for entry in sorted(final, key=_allocation_time, reverse=True):
        # Less than nothing, where a block in flight was credited with its site's earlier ratio.
        share = max(min(0, earlier.get(entry.site, 0) - entry.amount), min(unseen, entry.untouched))
        # A remainder that may be only the error of our estimates is not laid on an old reservation.
        is_old = _allocation_time(entry) < base.time
        is_small = unseen < max(thresholds.OLD_BLOCK_BYTES, thresholds.OLD_BLOCK_SHARE * gained)
        if (is_old and is_small) or -thresholds.RESIDENCY_ERROR_BYTES < unseen < 0:
            share = 0
        filled.append(entry._replace(amount=entry.amount + share))
        unseen -= share
    return filled
