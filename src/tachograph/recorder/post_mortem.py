"""Gathers what the kernel still knows about a run whose recorder was killed along with it."""

from __future__ import annotations

import os
from contextlib import closing, suppress

from tachograph.heap import preload
from tachograph.heap.watcher import read_heaps
from tachograph.record import layout
from tachograph.record.event_log import EventWriter
from tachograph.record.events import ENDINGS, JobStarted, KernelOomKill, PostMortem, StillAlive
from tachograph.record.run import Recording
from tachograph.recorder.sampler.heap_writer import HeapWriter, totals_of
from tachograph.system import procfs
from tachograph.system.kernel_log import KernelLog

# A kill in the log is the job's if it came this close to the last sample.
_SLACK_SECONDS, _SLACK_INTERVALS = 60, 2
_CLOCK_DRIFT_SHARE = 0.001  # the log's clock is not kept in step with the others


def examine(recording: Recording) -> Recording:
    """The recording with the findings added, and stored where possible, since the log does not last."""
    if recording.is_running or recording.has(*ENDINGS, PostMortem) or not recording.is_on_this_boot:
        return recording
    start = recording.first(JobStarted)
    if start is None or not recording.is_here:
        return recording
    time = last_moment(recording)
    if procfs.is_alive(start.pid, start.start_ticks):
        recording.events.append(StillAlive(time=time))
        return recording
    found = [event.at(time) for event in (*_logged_kills(recording, start), PostMortem())]
    recording.events.extend(found)
    with suppress(OSError):
        if recording.folder.stat().st_uid == os.geteuid():  # root's file would be closed to the owner
            with closing(EventWriter(str(recording.folder), "post_mortem")) as writer:
                for event in found:
                    writer.queue(event)
                fold_heap(recording)
                writer.flush()
    return recording


def last_moment(recording: Recording) -> float:
    """The time of the latest sample or event."""
    last = recording.samples.last()
    return max([last.time if last else 0.0, *(event.time for event in recording.events[-1:])])


def fold_heap(recording: Recording) -> None:
    """Store what the dead processes held. Call it where the job's files have the paths that it saw."""
    heap_folder = recording.heap_folder
    if not heap_folder:
        return
    heaps = [heap for heap in read_heaps(heap_folder) if not heap.alive]
    if heaps:
        origin = recording.metadata["uptime_origin"]
        writer = HeapWriter(str(recording.folder), layout.HEAP_POST_MORTEM, origin, recording.started_at)
        writer.append(last_moment(recording), heaps, {heap.pid: totals_of(heap, None) for heap in heaps})
    preload.remove(heap_folder)


def _logged_kills(recording: Recording, start: JobStarted) -> list[KernelOomKill]:
    """Kills of processes that were alive at the last sample, told by pid, name and time together."""
    alive: dict[int, str | None] = {
        process.pid: process.name for process in recording.processes.values() if process.ended is None
    }
    alive.setdefault(start.pid, start.name)
    last = recording.samples.last()
    last_alive = recording.metadata["monotonic_origin"] + (last.time if last else 0)
    slack = _SLACK_SECONDS + _SLACK_INTERVALS * recording.metadata["interval"]
    slack += last_alive * _CLOCK_DRIFT_SHARE
    kills = []
    with suppress(OSError), closing(KernelLog(from_start=True)) as log:
        for event, monotonic, _ in log.new_entries() if recording.place.sees_host_pids else ():
            is_in_time = abs(monotonic - last_alive) < slack
            if isinstance(event, KernelOomKill) and alive.get(event.pid) == event.name and is_in_time:
                event.is_job = True
                kills.append(event)
    return kills
