"""Follows one process's heap file, and rereads only what has changed."""

from __future__ import annotations

from tachograph.heap import proc
from tachograph.heap.file import Counters, Header, HeapFile, SiteOrigin
from tachograph.heap.model import Allocation, ProcessHeap, Site, merge
from tachograph.heap.residency import Pagemap, Presence

_MIB = 1 << 20
_BLOCKS_PER_PROBE = 8
_READS_PER_PROBE = 32


class _SiteState:
    __slots__ = ("counters", "newest", "origin", "presence", "probed_at", "stale")

    def __init__(self, origin: SiteOrigin, counters: Counters) -> None:
        self.origin = origin
        self.counters = counters
        self.newest: Allocation | None = None
        self.presence: Presence | None = None
        self.probed_at = 0
        self.stale = True

    def needs_measuring(self) -> bool:
        # An allocator writes beside every small block, so their pages are in RAM.
        return not self.origin.small_blocks and self.counters.live_bytes >= _MIB


class ProcessHeapReader:
    def __init__(self, pid: int, start_time: int, header: Header) -> None:
        self.pid, self.start_time = pid, start_time
        self.created = header.created
        self._header: Header | None = None
        self._slots: dict[int, _SiteState] = {}
        self._round = 0
        self._resident = 0
        self._anonymous = 0
        self._measurable = True
        self._heap: ProcessHeap | None = None

    def refresh(self, file: HeapFile, header: Header, min_bytes: int, max_sites: int) -> None:
        if header == self._header:
            return
        slots = {}
        for index, counters in file.counters(header, min_bytes, max_sites).items():
            slot = self._slots.get(index)
            if slot is None or slot.counters.serial != counters.serial:
                origin = file.origin(index, counters.serial)
                if origin is None:
                    continue
                slot = _SiteState(origin, counters)
                slot.newest = file.newest(counters)
            elif slot.counters != counters:
                slot.counters, slot.newest, slot.stale = counters, file.newest(counters), True
            slots[index] = slot
        self._slots, self._header, self._heap = slots, header, None

    def measure(self, file: HeapFile, header: Header, probes: int) -> bool:
        """Measure the residency of up to `probes` sites. False if none needed it."""
        large = {index: slot for index, slot in self._slots.items() if slot.needs_measuring()}
        if not large or not self._measurable:
            return False
        # Touching memory, unlike allocating it, leaves no trace in the file.
        resident = proc.resident(self.pid)
        if abs(resident - self._resident) >= _MIB:
            self._resident = resident
            for slot in large.values():
                slot.stale = True
        due = [index for index, slot in large.items() if slot.stale]
        if not due:
            return False
        self._round += 1
        due.sort(key=lambda index: large[index].counters.live_bytes * (large[index].probed_at - self._round))
        # Half the budget is kept for first looks, or large busy sites would take it all.
        unseen = [index for index in due if not large[index].probed_at][: probes // 2]
        chosen = list(dict.fromkeys(unseen + due))[:probes]
        blocks = {index: file.blocks(header, index, _BLOCKS_PER_PROBE) for index in chosen}
        try:
            with Pagemap(self.pid) as pagemap:
                found = {index: pagemap.presence(some, _READS_PER_PROBE) for index, some in blocks.items()}
        except OSError:
            return False
        anonymous = proc.settled_anonymous(self.pid)
        if proc.start_time(self.pid) != self.start_time:
            self._measurable = False
        elif anonymous is not None:
            for index, presence in found.items():
                slot = large[index]
                slot.presence, slot.probed_at, slot.stale = (
                    presence or slot.presence,
                    self._round,
                    not presence,
                )
            self._anonymous, self._heap = anonymous, None
        return True

    def heap(self, header: Header, alive: bool) -> ProcessHeap:
        if self._heap is None or self._heap.alive != alive:
            sites = merge(self._sites())
            self._heap = ProcessHeap(
                self.pid,
                self.start_time,
                alive,
                bool(header.forked),
                header.notes(),
                header.live_bytes,
                sites,
            )
        return self._heap

    def _sites(self) -> list[Site]:
        real_share = self._real_share()
        sites = []
        for slot in self._slots.values():
            size, presence = slot.counters.live_bytes, slot.presence
            if presence:
                resident: int | None = round(size * min(1, presence.own + presence.shared * real_share))
            else:
                resident = None if slot.needs_measuring() else size
            sites.append(slot.origin.site(size, slot.counters.live_count, resident, slot.newest))
        return sites

    def _real_share(self) -> float:
        """How many of the shared pages can be real ones, given what the kernel counts as resident."""
        own = shared = 0.0
        for slot in self._slots.values():
            if slot.presence:
                own += slot.counters.live_bytes * slot.presence.own
                shared += slot.counters.live_bytes * slot.presence.shared
            elif slot.origin.small_blocks:
                own += slot.counters.live_bytes
        return max(0, min(1, (self._anonymous - own) / shared)) if shared else 0
