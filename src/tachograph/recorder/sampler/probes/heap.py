"""Snapshots of what the job's lines hold, taken when its memory moves."""

from __future__ import annotations

import time

from tachograph.common.token_bucket import TokenBucket
from tachograph.common.units import MIB
from tachograph.heap import preload
from tachograph.heap.model import ProcessHeap
from tachograph.heap.retention import allocator_retention
from tachograph.heap.watcher import HeapWatcher
from tachograph.record import layout
from tachograph.record.events import HeapNoted
from tachograph.record.heap import WHOLE_JOB
from tachograph.record.tables import HeapTotals, Tables
from tachograph.recorder.sampler.heap_writer import MAX_LISTED_SITES, MIN_SITE_BYTES, HeapWriter, totals_of
from tachograph.recorder.sampler.probes.base import EventQueue, Probe
from tachograph.recorder.sampler.probes.processes import ProcessesProbe
from tachograph.recorder.shared import SharedState

_CORE_SHARE, _BURST_SECONDS = 0.001, 0.15
_BYTES_PER_SECOND, _BURST_BYTES = 30, 2 * MIB
_MIN_SIGNIFICANT_BYTES = 16 * MIB
# A change calls for a snapshot if it exceeds both the size and the share.
_NEW_HIGH_BYTES, _NEW_HIGH_SHARE = 4 * MIB, 1 / 50
_LARGE_RISE_BYTES, _LARGE_RISE_SHARE = 16 * MIB, 1 / 25  # a leak in the last fifth of the limit gets five
_JUMP_BYTES, _JUMP_SHARE = 64 * MIB, 1 / 3
# Otherwise the gap between snapshots is a share of the run so far.
_GAP_SHARE = 1 / 5
_MIN_GAP_SECONDS, _MAX_GAP_SECONDS = 1, 60
# Retention is measured when this much is unexplained, and again when that has changed by a share.
_MIN_UNEXPLAINED_BYTES, _MIN_UNEXPLAINED_SHARE = 64 * MIB, 1 / 8
_REMEASURE_SHARE = 1 / 4
_SHORTAGES = ("stood_down", "over_budget", "no_room")  # noted however small their process seemed


class HeapProbe(Probe):
    """Polls the heap sampler's files, and writes snapshots to a stream of their own."""

    subject = "the heap"

    def __init__(
        self,
        processes: ProcessesProbe,
        events: EventQueue,
        shared: SharedState,
        folder: str,
        heap_folder: str,
    ) -> None:
        self._processes = processes
        self._events = events
        self._shared = shared
        self._folder = folder
        self._heap_folder = heap_folder
        self._watcher = HeapWatcher(heap_folder, min_bytes=MIN_SITE_BYTES, max_sites=MAX_LISTED_SITES)
        self._writer: HeapWriter | None = None
        self._cpu, self._space = (
            TokenBucket(_CORE_SHARE, _BURST_SECONDS),
            TokenBucket(_BYTES_PER_SECOND, _BURST_BYTES),
        )
        self._retention: dict[int, tuple[int, int | None]] = {}
        self._recorded_notes: set[str] = set()
        self._last = HeapTotals()
        self._last_time, self._last_cpu_ms = 0.0, -1
        self._peak = 0
        self._has_unmeasured = False
        self._kills_seen = 0

    def read(self) -> Tables:
        now = self._events.now()
        was_killed = self._processes.killed != self._kills_seen
        # Memory can rise by such a share only so many times, so those snapshots need no rate limit.
        rise = (self._processes.totals.memory or 0) - self._peak
        is_large_rise = rise > max(_LARGE_RISE_BYTES, self._peak * _LARGE_RISE_SHARE)
        is_urgent = was_killed or self._has_unmeasured
        if is_large_rise or ((is_urgent or self._is_due(now)) and self._can_afford(now, overdraw=is_urgent)):
            began = time.thread_time()
            self._snapshot(now)
            if not is_large_rise:
                self._cpu.spend(time.thread_time() - began)
        return {}

    def read_last(self) -> Tables:
        self._snapshot(self._events.now())
        preload.sweep()
        return {}

    def _can_afford(self, now: float, overdraw: bool) -> bool:
        min_seconds, min_bytes = (-_BURST_SECONDS, -_BURST_BYTES) if overdraw else (0, 0)
        return self._cpu.left(now) > min_seconds and self._space.left(now) > min_bytes

    def _is_due(self, now: float) -> bool:
        job, before = self._processes.totals, self._last.memory or 0
        memory, waited = job.memory or 0, now - self._last_time
        is_new_high = memory > self._peak + max(_NEW_HIGH_BYTES, self._peak * _NEW_HIGH_SHARE)
        has_jumped = abs(memory - before) > max(_JUMP_BYTES, before * _JUMP_SHARE)
        is_stale = waited >= min(now * _GAP_SHARE, _MAX_GAP_SECONDS) and job.cpu_ms != self._last_cpu_ms
        return is_new_high or (waited >= _MIN_GAP_SECONDS and (has_jumped or is_stale))

    def _snapshot(self, now: float) -> None:
        job, members = self._processes.totals, self._processes.members
        self._kills_seen = self._processes.killed
        polled = self._watcher.poll()
        # A process that died small explains nothing, and there may be thousands of them.
        heaps = [heap for heap in polled if heap.alive or (heap.bytes or 0) >= _MIN_SIGNIFICANT_BYTES]
        for heap in polled:
            if any(note.kind in _SHORTAGES for note in heap.notes):
                self._record_notes(heap)
        is_peak = (job.memory or 0) >= self._peak
        self._peak = max(self._peak, job.memory or 0)
        self._last = HeapTotals(
            memory=job.memory, peak_at_ms=round(now * 1000) if is_peak else self._last.peak_at_ms
        )
        self._last_time, self._last_cpu_ms = now, job.cpu_ms or 0
        self._has_unmeasured = not self._has_unmeasured and any(
            site.resident is None and site.bytes >= _MIN_SIGNIFICANT_BYTES
            for heap in heaps
            if heap.alive
            for site in heap.sites
        )
        self._retention = {pid: known for pid, known in self._retention.items() if pid in members}
        totals = {WHOLE_JOB: self._last}
        for heap in heaps:
            memory = members[heap.pid].row.memory if heap.alive and heap.pid in members else None
            totals[heap.pid] = totals_of(heap, memory)._replace(retained=self._retained(heap, memory))
            self._record_notes(heap)
        try:
            started_at = time.time() - now
            self._writer = self._writer or HeapWriter(
                self._folder, layout.HEAP, self._shared.origin, started_at
            )
            self._space.spend(self._writer.append(now, heaps, totals))
        except OSError as error:
            self._shared.warn_of_store(error)

    def _retained(self, heap: ProcessHeap, memory: int | None) -> int | None:
        """The bytes that glibc keeps after they were freed.

        Measuring takes milliseconds, so it is done only when much is unexplained, and that has changed.
        """
        unexplained = (memory or 0) - sum(site.resident or 0 for site in heap.sites)
        if heap.forked or unexplained < max(_MIN_UNEXPLAINED_BYTES, (memory or 0) * _MIN_UNEXPLAINED_SHARE):
            self._retention.pop(heap.pid, None)
            return None
        unexplained_then, retained = self._retention.get(heap.pid, (0, None))
        if abs(unexplained - unexplained_then) > unexplained_then * _REMEASURE_SHARE:
            measured = allocator_retention(self._heap_folder, heap.pid)
            retained = retained if measured is None else measured  # a dying process gives none
            self._retention[heap.pid] = unexplained, retained
        return retained and min(retained, unexplained)

    def _record_notes(self, heap: ProcessHeap) -> None:
        for note in heap.notes:
            if note.kind not in self._recorded_notes:
                self._recorded_notes.add(note.kind)
                self._events.add(HeapNoted(topic=note.kind, pid=heap.pid, text=note.text))
