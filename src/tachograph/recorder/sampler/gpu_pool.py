"""Follows what one process's allocator has of one GPU, and turns it into rows of the record."""

from __future__ import annotations

import heapq
from collections.abc import Callable

from tachograph.analysis.tensors import holding_of
from tachograph.common.units import MIB
from tachograph.heap.gpu import GpuFile, Pool, Site
from tachograph.record.gpu_heap import GpuHeapWriter
from tachograph.record.tables import GpuPool, GpuSite
from tachograph.system.source import Sources

_MIN_SITE_BYTES = MIB // 4
_MAX_LISTED_SITES = 128  # for each moment: now, the peak and the failure
_NEWS_BYTES, _NEWS_SHARE = 16 * MIB, 1 / 50  # a rise of the floor or the peak that exceeds both
_MOMENTS: tuple[Callable[[Site], int], ...] = (
    lambda site: site.bytes,
    lambda site: site.at_peak,
    lambda site: site.at_failure.bytes,
)


class FollowedPool:
    """Its `row` and `sites` are those of the latest snapshot."""

    def __init__(self, key: int, pid: int, gpu: int, file: GpuFile, device: int, reading: Pool) -> None:
        self.key, self.gpu, self.reading = key, gpu, reading
        self.is_alive = self.has_changed = True
        self.row = GpuPool(pid=pid, gpu=gpu)
        self.sites: dict[int, GpuSite] = {}
        self.weights = 0
        self._file, self._device = file, device
        self._known: dict[
            int, tuple[int, int, bool]
        ] = {}  # by slot: its print, its key, and if it is weights
        self._highest_floor = 0
        self._peak_at = 0.0

    def update(self, reading: Pool, is_alive: bool, now: float) -> None:
        if reading.peak != self.reading.peak or not self._peak_at:
            self._peak_at = now
        self.has_changed |= reading.low != reading.high
        self.reading, self.is_alive = reading, is_alive

    @property
    def has_news(self) -> bool:
        """Whether it has failed or reached a new high, which it can do only so often."""
        pairs = (self.reading.low, self._highest_floor), (self.reading.peak, self.row.peak)
        has_risen = any(new - old > max(_NEWS_BYTES, _NEWS_SHARE * old) for new, old in pairs)
        return has_risen or self.reading.failures != self.row.failures

    def take_snapshot(self, writer: GpuHeapWriter, sources: Sources, uptime_origin: float) -> None:
        reading, every = self.reading, self._file.sites(self._device, self.reading)
        listed = {site.slot: site for site in every if site.slot == reading.failed_site}
        for size in _MOMENTS:
            large = (site for site in every if size(site) >= _MIN_SITE_BYTES)
            listed |= {site.slot: site for site in heapq.nlargest(_MAX_LISTED_SITES, large, key=size)}
        sites, weights, failed_site = {}, 0, 0
        for slot, site in listed.items():
            if self._known.get(slot, (0,))[0] != site.print:
                stack = tuple(sources.describe(frame, self.row.pid) for frame in self._file.stack(site))
                self._known[slot] = (
                    site.print,
                    writer.add_site(self.key, stack),
                    holding_of(stack) == "weights",
                )
            _, key, is_weights = self._known[slot]
            sites[key] = GpuSite(site.bytes, site.at_peak, *site.at_failure)
            weights += site.bytes if is_weights else 0
            failed_site = key if slot == reading.failed_site else failed_site
        self.sites, self.weights, self.has_changed = sites, weights, False
        self._highest_floor = max(self._highest_floor, reading.low)
        self.row = self.row._replace(
            allocated=reading.allocated,
            reserved=reading.reserved,
            peak=reading.peak,
            reserved_at_peak=reading.reserved_at_peak,
            peak_at_ms=round(1000 * self._peak_at),
            has_died=int(not self.is_alive),
            failures=reading.failures,
            failed_at_ms=max(0, round(reading.failed_at / 1e6 - 1000 * uptime_origin)),
            asked=reading.asked,
            allocated_at_failure=reading.allocated_at_failure,
            reserved_at_failure=reading.reserved_at_failure,
            failed_site=failed_site,
            level_passes=max((it.at_failure.passes - it.at_failure.rises for it in every), default=0),
        )
