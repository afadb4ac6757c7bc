"""Profiles from the heap samplers of live processes. None of this needs ptrace."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable

from tachograph.common.errors import TachoError
from tachograph.common.units import MIB, format_duration
from tachograph.diagnosis.heap import Held
from tachograph.heap import window
from tachograph.heap.model import Note, ProcessHeap, Site
from tachograph.heap.retention import allocator_retention
from tachograph.heap.watcher import read_heaps
from tachograph.profiling.frames import LiveFrames
from tachograph.profiling.model import Account, Part, Profile
from tachograph.profiling.recorded import heap_folder_of, recorded_part, require_heap
from tachograph.profiling.selection import Chosen, Selection, listing
from tachograph.record.heap import Holding
from tachograph.record.tables import JobTotals, Process

_WORTH_EXPLAINING = 64 * MIB


def current_profile(selection: Selection) -> Profile:
    require_heap(selection)
    parts, notes = [], []
    for group in selection.groups:
        if group.live:
            heaps = _heaps(group, selection.is_whole_job)
            parts.append(_current_part(group, heaps, selection.is_whole_job))
            notes += [text for heap in heaps for text in _told(heap.pid, heap.notes)]
        elif group.evidence.node in selection.elsewhere and group.evidence.is_running:
            parts.append(recorded_part(group, selection.is_whole_job, "end"))
            when = format_duration(parts[-1].time or 0)
            notes.append(
                f"{group.evidence.node} is out of reach: its part is the latest snapshot, {when} in."
            )
    if not parts:
        raise TachoError(f"{selection.name} has just ended: run this again to read its record")
    return Profile(selection.name, "now", parts, notes=notes)


def window_profile(
    selection: Selection, seconds: float, leaks: bool, on_begun: Callable[[], None]
) -> Profile:
    """Watches all the chosen processes together, at a finer rate."""
    require_heap(selection)
    live = selection.require_live("watching")
    watched = [(group, _heaps(group, selection.is_whole_job)) for group in selection.groups if group.live]
    folders = {heap.pid: heap_folder_of(group) or "" for group, heaps in watched for heap in heaps}
    if not folders:
        raise TachoError(
            f"the sampler is only in Python processes, and it is in none of these:{listing(live)}"
        )
    on_begun()
    windows, failures = _watch_all(folders, seconds)
    if not windows:
        raise TachoError(failures[0])
    parts, notes = [], [f"Left out: {failure}." for failure in failures]
    notes += [f"Left out: {node}, which is out of reach." for node in selection.elsewhere]
    for group, heaps in watched:
        holdings = []
        for heap in heaps:
            if seen := windows.get(heap.pid):
                sites = seen.leaked if leaks else seen.allocated
                holdings += _holdings(heap, (site._replace(resident=site.bytes) for site in sites))
                notes += _told(heap.pid, seen.notes)
                if not seen.alive:
                    notes.append(f"Process {heap.pid} ended after {format_duration(seen.seconds)}.")
        parts.append(Part(group.evidence.node, holdings, _labels(group)))
    longest = max(seen.seconds for seen in windows.values())
    return Profile(selection.name, "leaks" if leaks else "allocated", parts, longest, notes=notes)


def _heaps(group: Chosen, is_whole_job: bool) -> list[ProcessHeap]:
    """The whole job includes processes too young to be in the record."""
    folder = heap_folder_of(group)
    chosen = {(process.pid, process.start_ticks) for process in group.processes}
    heaps = read_heaps(folder) if folder else []
    return [heap for heap in heaps if heap.alive and (is_whole_job or (heap.pid, heap.start_time) in chosen)]


def _current_part(group: Chosen, heaps: list[ProcessHeap], is_whole_job: bool) -> Part:
    sample = group.evidence.last_sample
    counted = {process.pid: sample.row(Process, process.id).memory or 0 for process in group.live}
    holdings, retained = [], 0
    for heap in heaps:
        holdings += _holdings(heap, heap.sites)
        unexplained = counted.get(heap.pid, 0) - sum(site.resident or 0 for site in heap.sites)
        if unexplained > _WORTH_EXPLAINING:
            retained += allocator_retention(heap_folder_of(group) or "", heap.pid) or 0
    memory = sample.row(JobTotals).memory if is_whole_job else sum(counted.values())
    held = Held(sample.time, holdings, memory or 0, 0, retained)
    account = Account(held.memory, 0, retained, held.unexplained) if memory else None
    return Part(group.evidence.node, holdings, _labels(group), sample.time, account=account)


def _watch_all(folders: dict[int, str], seconds: float) -> tuple[dict[int, window.Window], list[str]]:
    windows: dict[int, window.Window] = {}
    failures: list[str] = []

    def watch(pid: int) -> None:
        try:
            windows[pid] = window.watch(folders[pid], pid, seconds)
        except OSError as error:
            failures.append(str(error))

    # Daemons, so that Ctrl-C does not wait for them. Their windows then close by themselves.
    threads = [threading.Thread(target=watch, args=(pid,), daemon=True) for pid in folders]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return windows, failures


def _holdings(heap: ProcessHeap, sites: Iterable[Site]) -> list[Holding]:
    frames = LiveFrames(heap.pid, heap.start_time)
    return [
        Holding(
            heap.pid,
            frames.stack(site.stack),
            site.library,
            site.arena,
            site.bytes,
            site.resident,
            small_objects=site.small_objects,
        )
        for site in sites
        if site.resident
    ]


def _labels(group: Chosen) -> dict[int, str]:
    return {process.pid: process.label for process in group.processes}


def _told(pid: int, notes: Iterable[Note]) -> list[str]:
    return [f"Process {pid}: {note.text}" for note in notes]
