"""Profiles from the heap samplers of live processes. None of this needs ptrace."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable

from tachograph.analysis.profile.model import Account, Profile
from tachograph.common.errors import TachoError
from tachograph.common.units import MIB, format_duration
from tachograph.heap import window
from tachograph.heap.model import Note, ProcessHeap, Site
from tachograph.heap.retention import allocator_retention
from tachograph.heap.watcher import read_heaps
from tachograph.profiling.frames import LiveFrames
from tachograph.profiling.recorded import recorded_part, require_heap
from tachograph.profiling.report import ProfileReport, ReportPart
from tachograph.profiling.selection import ProcessGroup, Selection, listing
from tachograph.record.heap import StackTotal
from tachograph.record.tables import Process

_MIN_UNEXPLAINED_BYTES = 64 * MIB  # for the cost of measuring what the allocator keeps


def current_profile(selection: Selection) -> ProfileReport:
    require_heap(selection)
    parts, notes = [], []
    for group in selection.groups:
        if group.live:
            heaps = _heaps(group, selection.is_whole_job)
            parts.append(_current_part(group, heaps, selection.is_whole_job))
            notes += [text for heap in heaps for text in _notes(heap.pid, heap.notes)]
        elif group.node.name in selection.elsewhere and group.node.is_running:
            parts.append(recorded_part(group, selection.is_whole_job, "end"))
            when = format_duration(parts[-1].profile.time)
            notes.append(f"{group.node.name} is out of reach: its part is the latest snapshot, {when} in.")
    if not parts:
        raise TachoError(f"{selection.name} has just ended: run this again to read its record")
    return ProfileReport(selection.name, "now", parts, notes=notes)


def window_profile(
    selection: Selection, seconds: float, leaks: bool, on_begun: Callable[[], None]
) -> ProfileReport:
    """Watches all the chosen processes together, at a finer rate."""
    require_heap(selection)
    live = selection.require_live("watching")
    watched = [(group, _heaps(group, selection.is_whole_job)) for group in selection.groups if group.live]
    folders = {heap.pid: group.node.recording.heap_folder or "" for group, heaps in watched for heap in heaps}
    idle = {
        process.pid: group.node.recording.heap_folder or ""
        for group, _ in watched
        for process in ([] if selection.is_whole_job else group.live)
        if process.pid not in folders and window.has_sampler(process.pid)
    }
    if not folders and not idle:
        raise TachoError(
            f"the sampler is only in Python processes, and it is in none of these:{listing(live)}"
        )
    on_begun()
    windows, failures = _watch_all(folders | idle, seconds)
    if idle:
        watched = [(group, _heaps(group, selection.is_whole_job)) for group, _ in watched]
    if not windows:
        raise TachoError(failures[0])
    parts, notes = [], [f"Left out: {failure}." for failure in failures]
    notes += [f"Left out: {node}, which is out of reach." for node in selection.elsewhere]
    notes += [
        f"Process {pid} allocated too little to be sampled."
        for pid in idle
        if pid in windows and not windows[pid].allocated
    ]
    for group, heaps in watched:
        entries = []
        for heap in heaps:
            if seen := windows.get(heap.pid):
                sites = seen.leaked if leaks else seen.allocated
                entries += _entries(heap, (site._replace(resident=site.bytes) for site in sites))
                notes += _notes(heap.pid, seen.notes)
                if not seen.alive:
                    notes.append(f"Process {heap.pid} ended after {format_duration(seen.seconds)}.")
        parts.append(ReportPart(Profile(group.node.name, entries), _labels(group)))
    longest = max(seen.seconds for seen in windows.values())
    return ProfileReport(selection.name, "leaks" if leaks else "allocated", parts, longest, notes=notes)


def _heaps(group: ProcessGroup, is_whole_job: bool) -> list[ProcessHeap]:
    """The heaps of the chosen processes. The whole job includes those too young to be in the record."""
    folder = group.node.recording.heap_folder
    chosen = {(process.pid, process.start_ticks) for process in group.processes}
    heaps = read_heaps(folder) if folder else []
    return [heap for heap in heaps if heap.alive and (is_whole_job or (heap.pid, heap.start_time) in chosen)]


def _current_part(group: ProcessGroup, heaps: list[ProcessHeap], is_whole_job: bool) -> ReportPart:
    sample, folder = group.node.last_sample, group.node.recording.heap_folder
    sizes = {it.pid: memory for it in group.live if (memory := sample.row(Process, it.id).memory)}
    entries, retained = [], 0
    for heap in heaps:
        entries += _entries(heap, heap.sites)
        unexplained = sizes.get(heap.pid, 0) - sum(site.resident for site in heap.sites if site.resident)
        if (
            folder
            and unexplained > _MIN_UNEXPLAINED_BYTES
            and (kept := allocator_retention(folder, heap.pid))
        ):
            retained += kept
    memory = sample.memory_seen if is_whole_job else sum(sizes.values())
    account = Account(memory, 0, retained, is_known=memory > 0)
    return ReportPart(Profile(group.node.name, entries, sample.time, account=account), _labels(group))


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


def _entries(heap: ProcessHeap, sites: Iterable[Site]) -> list[StackTotal]:
    frames = LiveFrames(heap.pid, heap.start_time)
    return [
        StackTotal(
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


def _labels(group: ProcessGroup) -> dict[int, str]:
    return {process.pid: process.label for process in group.processes}


def _notes(pid: int, notes: Iterable[Note]) -> list[str]:
    return [f"Process {pid}: {note.text}" for note in notes]
