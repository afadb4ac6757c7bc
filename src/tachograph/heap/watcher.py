"""Reads the heaps of all the processes in a state folder."""

from __future__ import annotations

import contextlib
import os

from tachograph.common.units import MIB
from tachograph.heap import layout, proc
from tachograph.heap.file import OVER_BUDGET, Counters, Header, HeapFile, SiteOrigin, identity
from tachograph.heap.model import Allocation, Note, ProcessHeap, Site, merge
from tachograph.heap.residency import Pagemap, Presence
from tachograph.heap.tables import Damaged

_MIN_MEASURED_BYTES = MIB  # a smaller site is taken to be resident
_MIN_RESIDENT_CHANGE_BYTES = MIB  # that has a process's sites measured again
_MIN_PROBES = 2  # for each busy process
_FIRST_LOOK_SHARE = 1 / 2  # of the probes, or large busy sites would take them all
_DEFAULT_MIN_BYTES, _DEFAULT_MAX_SITES, _DEFAULT_PROBES = MIB // 2, 256, 8
_ONE_OFF_PROBES = 256  # for a reader that will not poll again
_ERRNO_DIGITS = 3
_BLOCKS_PER_PROBE = 8
_READS_PER_PROBE = 32


_DAMAGED = Note("damaged", "The sampler's file is damaged.")
_INTERRUPTED = Note("stood_down", "The sampler stood down, because a signal handler never returned to it.")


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
        return not self.origin.small_blocks and self.counters.live_bytes >= _MIN_MEASURED_BYTES


class ProcessHeapReader:
    """Follows one process's heap file, and rereads only what has changed."""

    def __init__(self, pid: int, start_time: int, header: Header) -> None:
        self.pid, self.start_time = pid, start_time
        self.created = header.created
        self._header: Header | None = None
        self._slots: dict[int, _SiteState] = {}
        self._live_bytes = 0
        self._round = 0
        self._resident = 0
        self._anonymous = 0
        self._measurable = True
        self._heap: ProcessHeap | None = None

    def refresh(self, file: HeapFile, header: Header, min_bytes: int, max_sites: int) -> None:
        if header == self._header:
            return
        slots = {}
        self._live_bytes, largest = file.counters(header, min_bytes, max_sites)
        for index, counters in largest.items():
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
        if abs(resident - self._resident) >= _MIN_RESIDENT_CHANGE_BYTES:
            self._resident = resident
            for slot in large.values():
                slot.stale = True
        due = [index for index, slot in large.items() if slot.stale]
        if not due:
            return False
        self._round += 1
        due.sort(key=lambda index: large[index].counters.live_bytes * (large[index].probed_at - self._round))
        unseen = [index for index in due if not large[index].probed_at][: int(probes * _FIRST_LOOK_SHARE)]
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
                self._live_bytes,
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


class HeapWatcher:
    """Polls a state folder, and removes dead processes' files. A folder has only one.

    Of each process it lists the `max_sites` largest sites that hold `min_bytes`. A poll measures the
    residency of `probes` sites, shared among the busy processes but at least two for each.
    """

    def __init__(
        self,
        folder: str,
        *,
        min_bytes: int = _DEFAULT_MIN_BYTES,
        max_sites: int = _DEFAULT_MAX_SITES,
        probes: int = _DEFAULT_PROBES,
    ) -> None:
        self._folder = os.fspath(folder)
        self._min_bytes, self._max_sites, self._probes = max(1, min_bytes), max_sites, probes
        self._processes: dict[str, ProcessHeapReader] = {}
        self._replaced: dict[str, int] = {}
        self._busy = 0

    def poll(self) -> list[ProcessHeap]:
        """Every live process, and once each that has died. An unchanged heap stays the same object."""
        return self._scan(consume=True)

    def _scan(self, consume: bool) -> list[ProcessHeap]:
        try:
            names = sorted(os.listdir(self._folder))
        except OSError:
            names = []
        self._processes = {name: self._processes[name] for name in names if name in self._processes}
        self._replaced = {name: self._replaced[name] for name in names if name in self._replaced}
        probes = max(min(_MIN_PROBES, self._probes), self._probes // max(1, self._busy))
        self._busy = 0
        heaps = []
        for name in names:
            owner = identity(name)
            if owner is None:
                continue
            path = os.path.join(self._folder, name)
            try:
                heap, finished = self._read(name, path, *owner, probes)
            except OSError:
                continue
            if heap:
                heaps.append(heap)
            if finished and consume:
                self._processes.pop(name, None)
                with contextlib.suppress(OSError):
                    os.unlink(path)
        return heaps

    def _read(
        self, name: str, path: str, pid: int, start_time: int, probes: int
    ) -> tuple[ProcessHeap | None, bool]:
        """What there is to report, and whether the file is finished with."""

        def running() -> bool:
            return proc.start_time(pid) == start_time

        def only(note: Note, alive: bool) -> tuple[ProcessHeap, bool]:
            return ProcessHeap(pid, start_time, alive, False, (note,), None, ()), not alive

        if name.endswith(layout.NOTE_SUFFIX):
            return only(_disabled_note(name), running())
        with HeapFile(path) as file:
            alive = file.in_use()
            try:
                header = file.header()
                # Asked again, since the sampler may have locked and set up the file in between.
                alive = alive or (header is not None and file.in_use())
                if header is None:
                    return None, not alive and not running()
                if not alive and running():
                    # It has exec'd, so this memory is gone. The name may be its successor's by now.
                    self._replaced[name] = header.created
                if self._replaced.get(name) == header.created:
                    return None, not running()
                if header.flags & layout.INTERRUPTED:
                    return only(_INTERRUPTED, alive)
                process = self._processes.get(name)
                if process is None or process.created != header.created:
                    process = self._processes[name] = ProcessHeapReader(pid, start_time, header)
                process.refresh(file, header, self._min_bytes, self._max_sites)
                if alive and process.measure(file, header, probes):
                    self._busy += 1
                return process.heap(header, alive), not alive
            except Damaged:
                self._processes.pop(name, None)
                return only(_DAMAGED, alive)


def read_heaps(folder: str) -> list[ProcessHeap]:
    """Every site of every process, changing nothing. Only a live process's residency can be measured."""
    return HeapWatcher(folder, min_bytes=1, max_sites=layout.MAX_SITES, probes=_ONE_OFF_PROBES)._scan(
        consume=False
    )


def _disabled_note(name: str) -> Note:
    number = name.split(".")[1]
    if number == str(layout.OVER_BUDGET_ERRNO):
        return OVER_BUDGET
    reason = (
        os.strerror(int(number)) if number.isdecimal() and len(number) == _ERRNO_DIGITS else "unknown error"
    )
    return Note("stood_down", f"The sampler stood down, because it could not make its file: {reason}.")
