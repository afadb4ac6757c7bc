"""Profiles from a run's record."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Literal, Union

from tachograph.analysis.kills import job_kills, oom_kills
from tachograph.analysis.node import NodeModel
from tachograph.analysis.profile import heap
from tachograph.analysis.profile.model import Account, Profile, largest_first
from tachograph.common.errors import TachoError
from tachograph.common.units import HOUR, MIB, counted, format_duration, format_size
from tachograph.diagnosis import wording
from tachograph.profiling.report import ProfileReport, ReportPart, View
from tachograph.profiling.selection import ProcessGroup, Selection
from tachograph.record.events import HeapNoted, JobStarted
from tachograph.record.heap import NO_SNAPSHOT, HeapState
from tachograph.record.tables import Process, Sample

# A number is seconds into the run.
Moment = Union[Literal["peak", "end"], float]

_MAX_ENDED_READ, _MAX_ENDED_NAMED = 16, 3  # a DataLoader may start new workers for every epoch
_MIN_ENDED_GAIN_BYTES = MIB
_LETTING_GO_SECONDS = 1  # before a process was last seen, in which it may already be freeing its memory
_MISSED_PEAK_SHARE, _MISSED_PEAK_BYTES = 1 / 10, 16 * MIB  # less is not worth a note


def recorded_profile(selection: Selection, at: Moment, since: Moment | None = None) -> ProfileReport:
    """What was held `at` a moment, or what had been gained by then `since` an earlier one."""
    require_heap(selection)
    require_within(selection, at, since)
    parts = [recorded_part(group, selection.is_whole_job, at, since) for group in selection.groups]
    profiles = [part.profile for part in parts]
    view: View = "growth" if since is not None else at if isinstance(at, str) else "moment"
    notes = _heap_notes(selection)
    if view == "peak":
        notes += _missed_peak(selection, profiles)
    for group, profile in zip(selection.groups, profiles):
        if profile.since is not None:
            notes += _left_out(group, profile, profile.since)
    if len(parts) > 1:
        notes.append("Each recorder's part is taken at its own moment; the time given is the largest part's.")
    if all(profile.since is not None and profile.since >= profile.time for profile in profiles):
        first, second = (
            format_duration(it) for it in (profiles[0].since, profiles[0].time) if it is not None
        )
        raise TachoError(
            f"there is nothing to compare: --since is the snapshot {first} in, and --at the one {second} in. "
            "Give an earlier --since."
        )
    return ProfileReport(selection.name, view, parts, notes=notes)


def recorded_part(
    group: ProcessGroup, is_whole_job: bool, at: Moment, since: Moment | None = None
) -> ReportPart:
    def profile_at(moment: Moment) -> Profile:
        return _of_the_job(group.node, moment) if is_whole_job else _of_some(group, moment)

    profile = profile_at(at)
    if since is not None:
        before = profile_at(since)
        profile = profile.gained_since(before)
        if is_whole_job:
            profile = _with_victims(group.node, profile, before, at)
    return ReportPart(profile, {it.pid: it.label for it in group.processes if it.started <= profile.time})


def _with_victims(node: NodeModel, growth: Profile, before: Profile, until: Moment) -> Profile:
    """Adds what each process that was killed in the stretch had gained by its death."""
    end = node.end if until == "end" else growth.time if until == "peak" else until
    for kill in job_kills(node):
        if kill.process and before.time < kill.time <= end:
            gained = heap.at_kill(node, kill).gained_since(before)
            if own := [it for it in gained.entries if it.pid == kill.process.pid]:
                others = [it for it in growth.entries if it.pid != kill.process.pid]
                growth = replace(
                    growth, entries=largest_first(others + own), time=max(growth.time, kill.time)
                )
    return growth


def require_within(selection: Selection, *moments: Moment | None) -> None:
    length = max(group.node.end for group in selection.groups)
    if any(not isinstance(moment, str) and moment is not None and moment > length for moment in moments):
        raise TachoError(
            f"the record of {selection.name} covers only {format_duration(length)}: "
            "give an earlier time, `peak` or `end`"
        )


def require_heap(selection: Selection) -> None:
    if selection.unrecorded:
        raise TachoError(
            f"process {selection.unrecorded.pid} is not part of a live run, so it has no heap sampler: add "
            "--exact to trace it with memray, or give the RUN that had this pid"
        )
    if not any(group.node.has(JobStarted) for group in selection.groups):
        raise TachoError(f"no start of {selection.name} has been recorded, so there is no heap to show")
    if not any(group.node.recording.heap_folder for group in selection.groups):
        remedy = "use --exact on it, or " if selection.live else ""
        raise TachoError(
            f"the heap of {selection.name} was not sampled: {remedy}start it with `tacho run`, "
            "without --no-heap or --no-record"
        )


def _heap_notes(selection: Selection) -> list[str]:
    notes = [note for group in selection.groups for note in group.node.events(HeapNoted)]
    return list(dict.fromkeys(f"Process {note.pid}: {note.text}" for note in notes))


def _missed_peak(selection: Selection, profiles: list[Profile]) -> list[str]:
    """A note if the fullest snapshot falls short of the peak, since snapshots are rarer than samples."""
    seen = sum(profile.account.counted for profile in profiles)
    reached = sum(_highest_sample(group, selection.is_whole_job) for group in selection.groups)
    if not seen or reached - seen < max(_MISSED_PEAK_SHARE * seen, _MISSED_PEAK_BYTES):
        return []
    return [f"Memory reached {format_size(reached)} between snapshots; this is the fullest that was taken."]


def _left_out(group: ProcessGroup, growth: Profile, since: float) -> list[str]:
    """Notes on the processes that ended between two snapshots. They are not in the second, however large."""
    history, until = group.node.recording.heap, growth.time
    first, last = history.at(since), history.at(until)
    shown = {entry.pid for entry in growth.entries}
    ended = [
        (process, process.ended)
        for process in group.processes
        if process.ended is not None and process.ended > since and process.started <= until
        if process.pid not in shown and not (last.is_alive(process.pid) and process.ended > until)
    ]
    # Those that failed first, and then the longest lived.
    ended.sort(key=lambda pair: (not pair[0].status, max(since, pair[0].started) - pair[1]))
    gains = []
    for process, ended_at in ended[:_MAX_ENDED_READ]:
        alone, seen = ProcessGroup(group.node, [process]), min(until, ended_at)
        states = history.between((process.last_seen or seen) - _LETTING_GO_SECONDS, seen)
        profiles = (_share(alone, state) for state in states if state.time > since)
        if final := max(profiles, key=lambda profile: profile.total, default=None):
            gains.append((final.gained_since(_share(alone, first)), process))
    large = sorted((it for it in gains if it[0].total >= _MIN_ENDED_GAIN_BYTES), key=lambda it: -it[0].total)
    notes = [
        f"Not shown, since it ended in this stretch: {process.label}. By {format_duration(gained.time)} in, "
        f"it had gained {format_size(gained.total)}, {format_size(line.amount)} of that at "
        f"{wording.place(line.frame, line.library)}."
        for gained, process in large[:_MAX_ENDED_NAMED]
        for line in gained.lines[:1]
    ]
    if len(large) > _MAX_ENDED_NAMED or len(ended) > _MAX_ENDED_READ:
        notes.append(f"In all, {counted(len(ended), 'process')} ended in this stretch and are not shown.")
    return notes


def _highest_sample(group: ProcessGroup, is_whole_job: bool) -> int:
    if is_whole_job:
        return group.node.sampled_peak
    keys = {process.id for process in group.processes}
    return max((_memory_of(sample, keys) for sample in group.node.samples), default=0)


def _memory_of(sample: Sample, keys: Collection[int]) -> int:
    return sum(filter(None, (row.memory for key, row in sample.rows(Process).items() if key in keys)))


def _of_the_job(node: NodeModel, moment: Moment) -> Profile:
    if not isinstance(moment, str):
        return heap.at(node, moment)
    return heap.at_peak(node) if moment == "peak" else heap.at_end(node)


def _of_some(group: ProcessGroup, moment: Moment) -> Profile:
    """The chosen processes' profile. Their peak and end are their own: they may not have seen the job's."""
    if not isinstance(moment, str):
        return _share(group, group.node.recording.heap.at(moment))
    best = _share(group, NO_SNAPSHOT)
    for profile in _history(group):
        if profile.entries and (
            profile.time >= best.time if moment == "end" else profile.total >= best.total
        ):
            best = profile
    return best


def _history(group: ProcessGroup) -> Iterator[Profile]:
    node = group.node
    start = min(process.started for process in group.processes)
    end = max(process.ended or node.end for process in group.processes)
    chosen = {process.id: process.pid for process in group.processes}
    kills = [(it, it.process) for it in oom_kills(node) if it.process and it.process.id in chosen]

    def shows_a_victim_dying(state: HeapState) -> bool:
        """Its residency can no longer be measured, so the profile at its kill stands for it."""
        return any(
            kill.time <= state.time <= (victim.ended or node.end) and state.is_alive(victim.pid)
            for kill, victim in kills
        )

    while start <= end:  # an hour at a time, or a week's snapshots would all be in memory
        states = node.recording.heap.between(start, start + HOUR)
        yield from (_share(group, state) for state in states if not shows_a_victim_dying(state))
        start += HOUR
    for kill, victim in kills:
        entries = [entry for entry in heap.at_kill(node, kill).entries if entry.pid in chosen.values()]
        others = _memory_of(node.at(kill.time), chosen.keys() - {victim.id})
        account = Account(kill.final_size + others, is_known=True) if kill.resident else Account()
        yield Profile(node.name, entries, kill.time, account=account)


def _share(group: ProcessGroup, state: HeapState) -> Profile:
    pids = {
        process.pid
        for process in group.processes
        if state.is_alive(process.pid) and process.started <= state.time <= (process.ended or state.time)
    }
    return heap.of_processes(group.node, state, pids, state.memory(pids))
