"""Folds the heap sampler's reports into the record."""

from __future__ import annotations

import os
from collections.abc import Sequence

from tachograph.common.units import MIB
from tachograph.heap import model
from tachograph.record import layout
from tachograph.record.event_log import LineWriter
from tachograph.record.frames import Frame
from tachograph.record.sample_writer import SampleWriter
from tachograph.record.tables import HEAP_TABLES, HeapSite, HeapTotals, Row
from tachograph.system.source import Sources

MIN_SITE_BYTES = MIB // 2
MAX_LISTED_SITES = 128  # for each process

# Forgetting these costs only their being written again.
_MAX_CACHED_KEYS = 4000
_ROUNDING_BYTES = 4096  # whole pages are stored in fewer bytes
_MAX_UNSTORED_CHANGE_SHARE = 0.01  # within the sampler's own error
# Of a key frame's size. A verdict looks at dozens of snapshots, and decodes each from a key frame.
_MAX_BLOCK_RATIO = 3


class HeapWriter:
    """Appends heap snapshots to one stream of the record, and defines each site and frame once."""

    def __init__(self, folder: str, stream: str, uptime_origin: float, started_at: float) -> None:
        path = os.path.join(folder, stream)
        self._samples = SampleWriter(path, HEAP_TABLES, _MAX_BLOCK_RATIO)
        self._definitions = LineWriter(path + layout.HEAP_SITES_SUFFIX)
        self._origin = uptime_origin
        self._sources = Sources(started_at)
        self._frames: dict[Frame, int] = {}
        self._sites: dict[tuple[object, ...], int] = {}
        self._rows: dict[int, HeapSite] = {}
        self._next_key = 0

    def append(self, time: float, heaps: Sequence[model.ProcessHeap], totals: dict[int, HeapTotals]) -> int:
        """Writes one snapshot, and returns the number of bytes that it took."""
        rows: dict[int, HeapSite] = {}
        for heap in heaps:
            for site in heap.sites[:MAX_LISTED_SITES]:
                if site.bytes >= MIN_SITE_BYTES:
                    key = self._site_key(heap, site)
                    rows[key] = self._row(site, self._rows.get(key), heap.alive)
        self._rows = rows
        if len(self._sites) > len(rows) + _MAX_CACHED_KEYS:
            self._sites = {origin: key for origin, key in self._sites.items() if key in rows}
        if len(self._frames) > _MAX_CACHED_KEYS:
            self._frames.clear()
        size = self._definitions.flush()
        tables: dict[type[Row], dict[int, Row]] = {HeapSite: dict(rows), HeapTotals: dict(totals)}
        return size + self._samples.append(time, tables)

    def _row(self, site: model.Site, before: HeapSite | None, is_alive: bool) -> HeapSite:
        size, resident = (
            None if value is None else value - value % _ROUNDING_BYTES
            for value in (site.bytes, site.resident)
        )
        small_objects = site.small_objects or None
        if not is_alive and site.newest:
            newest_ms = round((site.newest.time - self._origin) * 1000)
            return HeapSite(size, resident, newest_ms, small_objects, site.block_size)
        if before and _is_close(before.bytes, size) and _is_close(before.resident, resident):
            return before
        return HeapSite(size, resident, None, small_objects, site.block_size)

    def _site_key(self, heap: model.ProcessHeap, site: model.Site) -> int:
        origin = (heap.pid, heap.start_time, site.stack, site.library, site.arena)
        if origin not in self._sites:
            stack = [self._frame_key(frame, heap.pid) for frame in site.stack]
            self._sites[origin] = self._new_key()
            self._definitions.queue_line(
                {
                    "site": self._sites[origin],
                    "pid": heap.pid,
                    "stack": stack,
                    "library": site.library,
                    "arena": site.arena,
                }
            )
        return self._sites[origin]

    def _frame_key(self, frame: Frame, pid: int) -> int:
        if frame not in self._frames:
            described = self._sources.describe(frame, pid)
            self._frames[frame] = self._new_key()
            self._definitions.queue_line({"frame": self._frames[frame], **described._asdict()})
        return self._frames[frame]

    def _new_key(self) -> int:
        self._next_key += 1
        return self._next_key


def totals_of(heap: model.ProcessHeap, memory: int | None) -> HeapTotals:
    listed = sum(site.bytes for site in heap.sites[:MAX_LISTED_SITES] if site.bytes >= MIN_SITE_BYTES)
    unlisted = None if heap.bytes is None else max(0, heap.bytes - listed)
    return HeapTotals(memory=memory, unlisted=unlisted, has_died=int(not heap.alive))


def _is_close(old: int | None, new: int | None) -> bool:
    return old == new if old is None or new is None else abs(new - old) <= old * _MAX_UNSTORED_CHANGE_SHARE
