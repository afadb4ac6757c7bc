"""Profiles from a run's record."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, Union

from tachograph.common.errors import TachoError
from tachograph.common.units import HOUR, MIB, counted, format_duration, format_size
from tachograph.diagnosis import heap
from tachograph.diagnosis.evidence import Evidence
from tachograph.diagnosis.heap import Held
from tachograph.diagnosis.kills import oom_kills
from tachograph.diagnosis.lines import lines_of, place_of
from tachograph.profiling.model import Account, Part, Profile, View
from tachograph.profiling.selection import Chosen, Selection
from tachograph.record.heap import NOTHING_HELD, HeapState
from tachograph.record.tables import Process

# A number is seconds into the run.
Moment = Union[Literal["peak", "end"], float]

_MOST_ENDED_READ, _MOST_ENDED_NAMED = 16, 3  # a DataLoader may start new workers for every epoch


def recorded_profile(selection: Selection, at: Moment, since: Moment | None = None) -> Profile:
    """What was held `at` a moment, or what had been gained by then `since` an earlier one."""
    require_heap(selection)
    length = max(group.evidence.end for group in selection.groups)
    for moment in (at, since):
        if not isinstance(moment, str) and (moment or 0) > length:
            raise TachoError(
                f"the record of {selection.name} covers only {format_duration(length)}: "
                "give an earlier time, `peak` or `end`"
            )
    parts = [recorded_part(group, selection.is_whole_job, at, since) for group in selection.groups]
    view: View = "growth" if since is not None else at if isinstance(at, str) else "moment"
    notes = heap_notes(selection)
    if view == "peak":
        notes += _missed_peak(selection, parts)
    if view == "growth":
        notes += [note for group, part in zip(selection.groups, parts) for note in _left_out(group, part)]
    if len(parts) > 1:
        notes.append("Each recorder's part is taken at its own moment; the time given is the largest part's.")
    profile = Profile(selection.name, view, parts, notes=notes)
    if since is not None and all((part.since or 0) >= (part.time or 0) for part in parts):
        raise TachoError(
            f"there is nothing to compare: --since is the snapshot {format_duration(profile.since or 0)} in, "
            f"and --at the one {format_duration(profile.time or 0)} in. Give an earlier --since."
        )
    return profile


def recorded_part(group: Chosen, is_whole_job: bool, at: Moment, since: Moment | None = None) -> Part:
    def held(moment: Moment) -> Held:
        return _of_the_job(group.evidence, moment) if is_whole_job else _of_some(group, moment)

    found, before = held(at), None if since is None else held(since)
    is_counted = bool(found.memory)
    if before is not None:
        found = heap.grown(before, found)
    labels = {process.pid: process.label for process in group.processes if process.started <= found.time}
    account = Account(found.memory, found.unlisted, found.retained, found.unexplained)
    return Part(
        group.evidence.node,
        found.holdings,
        labels,
        found.time,
        before.time if before else None,
        account if is_counted else None,
    )


def require_heap(selection: Selection) -> None:
    if selection.stranger:
        raise TachoError(
            f"process {selection.stranger.pid} is not part of a live run, so it has no heap sampler: add "
            "--exact to trace it with memray, or give the RUN that had this pid"
        )
    if not any(group.evidence.events("start") for group in selection.groups):
        raise TachoError(f"no start of {selection.name} has been recorded, so there is no heap to show")
    if not any(map(heap_folder_of, selection.groups)):
        remedy = "use --exact on it, or " if selection.live else ""
        raise TachoError(
            f"the heap of {selection.name} was not sampled: {remedy}start it with `tacho run`, "
            "without --no-heap or --no-record"
        )


def heap_folder_of(group: Chosen) -> str | None:
    return group.evidence.recording.heap_folder


def heap_notes(selection: Selection) -> list[str]:
    events = [event for group in selection.groups for event in group.evidence.events("heap_note")]
    return list(dict.fromkeys(f"Process {event['pid']}: {event['text']}" for event in events))


def _missed_peak(selection: Selection, parts: list[Part]) -> list[str]:
    """Snapshots are rarer than samples, so the fullest of them can fall short of the peak."""
    seen = sum(part.account.memory for part in parts if part.account)
    reached = sum(_highest_sample(group, selection.is_whole_job) for group in selection.groups)
    if not seen or reached - seen < max(seen / 10, 16 * MIB):
        return []
    return [f"Memory reached {format_size(reached)} between snapshots; this is the fullest that was taken."]


def _left_out(group: Chosen, part: Part) -> list[str]:
    """A process that ended between two snapshots is not in the second, however much it had grown."""
    history, since, until = group.evidence.recording.heap, part.since or 0, part.time or 0
    first, last = history.at(since), history.at(until)
    shown = {holding.pid for holding in part.holdings}
    ended = [
        process
        for process in group.processes
        if process.ended is not None and process.ended > since and process.started <= until
        if process.pid not in shown and not (last.is_alive(process.pid) and process.ended > until)
    ]
    # Those that failed first, and then the longest lived.
    ended.sort(key=lambda process: (not process.status, max(since, process.started) - (process.ended or 0)))
    gains = []
    for process in ended[:_MOST_ENDED_READ]:
        alone, seen = Chosen(group.evidence, [process]), min(until, process.ended or until)
        states = [
            state for state in history.between((process.last_seen or seen) - 1, seen) if state.time > since
        ]
        # By the very last of them, it may be letting go of its memory.
        if final := max((_share(alone, state) for state in states), key=_size, default=None):
            gains.append((heap.grown(_share(alone, first), final), process))
    large = sorted((gain for gain in gains if _size(gain[0]) >= MIB), key=lambda gain: -_size(gain[0]))
    notes = [
        f"Not shown, since it ended in this stretch: {process.label}. By {format_duration(gained.time)} in, "
        f"it had gained {format_size(_size(gained))}, {format_size(line.bytes)} of that at {place_of(line)}."
        for gained, process in large[:_MOST_ENDED_NAMED]
        for line in lines_of(gained.holdings, part.node)[:1]
    ]
    if len(large) > _MOST_ENDED_NAMED or len(ended) > _MOST_ENDED_READ:
        notes.append(f"In all, {counted(len(ended), 'process')} ended in this stretch and are not shown.")
    return notes


def _highest_sample(group: Chosen, is_whole_job: bool) -> int:
    if is_whole_job:
        return group.evidence.peaks.job_memory or 0
    keys = {process.id for process in group.processes}
    tables = (sample.rows(Process) for sample in group.evidence.samples)
    return max((sum(rows[key].memory or 0 for key in keys & rows.keys()) for rows in tables), default=0)


def _of_the_job(evidence: Evidence, moment: Moment) -> Held:
    if not isinstance(moment, str):
        return heap.held_at(evidence, moment)
    return heap.held_at_peak(evidence) if moment == "peak" else heap.held_at_end(evidence)


def _of_some(group: Chosen, moment: Moment) -> Held:
    """The peak and the end are the chosen processes' own, since they may not have lived to see the job's."""
    if not isinstance(moment, str):
        return _share(group, group.evidence.recording.heap.at(moment))
    best = _share(group, NOTHING_HELD)
    for held in _history(group):
        if held.holdings and (held.time >= best.time if moment == "end" else _size(held) >= _size(best)):
            best = held
    return best


def _history(group: Chosen) -> Iterator[Held]:
    evidence = group.evidence
    start = min(process.started for process in group.processes)
    end = max(process.ended or evidence.end for process in group.processes)
    while start <= end:  # an hour at a time, or a week's snapshots would all be in memory
        yield from (_share(group, state) for state in evidence.recording.heap.between(start, start + HOUR))
        start += HOUR
    chosen = {process.id: process.pid for process in group.processes}
    for kill in oom_kills(evidence):
        if kill.process and kill.process.id in chosen:
            held = heap.held_at_kill(evidence, kill)
            rows = evidence.at(kill.time).rows(Process)
            others = sum(
                row.memory or 0 for key, row in rows.items() if key in chosen and key != kill.process.id
            )
            holdings = [holding for holding in held.holdings if holding.pid in chosen.values()]
            yield Held(kill.time, holdings, kill.final_size + others if kill.resident else 0, 0, 0)


def _share(group: Chosen, state: HeapState) -> Held:
    pids = {
        process.pid
        for process in group.processes
        if state.is_alive(process.pid) and process.started <= state.time <= (process.ended or state.time)
    }
    totals = [state.totals[pid] for pid in pids]
    return Held(
        state.time,
        [holding for holding in state.holdings if holding.pid in pids and holding.size > 0],
        sum(total.memory or 0 for total in totals),
        sum(total.unlisted or 0 for total in totals),
        sum(total.retained or 0 for total in totals),
    )


def _size(held: Held) -> int:
    return sum(holding.size for holding in held.holdings)
