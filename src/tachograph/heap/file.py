"""Reads one heap file, which may be changing, torn or damaged."""

from __future__ import annotations

import fcntl
import functools
import os
import struct
import sys
from typing import NamedTuple, TypeVar

from tachograph.heap import layout, proc
from tachograph.heap.model import Allocation, Note, Site
from tachograph.heap.tables import BY_MAGIC, Damaged, Tables
from tachograph.record.frames import OMITTED, Frame, Stack

_T = TypeVar("_T")
_HEADER, _SITE, _STACK, _SAMPLE, _FRAME = map(
    struct.Struct, (layout.HEADER, layout.SITE, layout.STACK, layout.SAMPLE, layout.FRAME)
)
_IMPOSSIBLE_BYTES = 1 << 56  # more than any address space
_COUNT_SCALE = 256  # counts of blocks are stored in 256ths
_MAX_INTERNED = 4096
# These map memory for the line that calls them, not for an allocator of their own.
_MAPS_ON_REQUEST = ("mmap.", "libffi", "_ctypes.", "_cffi_backend.", "libcuda.")  # the last, pinned memory
OVER_BUDGET = Note(
    "over_budget", "The run's budget for the sampler's files was used up, so it may have missed lines."
)
_NOTES = {
    layout.UNKNOWN_INTERPRETER: Note(
        "unknown_interpreter", "The sampler does not know this Python, so it names libraries and not lines."
    ),
    layout.TABLES_FULL: Note("tables_full", "The sampler's tables filled up, so some memory has no line."),
    layout.THINNED: Note("thinned", "The heap outgrew the sampler's table, so its estimates are coarser."),
    layout.BYPASSED: Note(
        "bypassed", "Another library has taken over malloc or mmap, so the sampler misses those calls."
    ),
    layout.OVER_BUDGET: OVER_BUDGET,
    layout.CANNOT_GROW: Note(
        "no_room", "The sampler could not enlarge its file, as on a full disk, so it may have missed lines."
    ),
    layout.THINNED_FOR_TIME: Note(
        "slowed", "The sampler took fewer samples to spare the job's time, so its estimates are coarser."
    ),
}


class FreedSample(NamedTuple):
    """A parked sample whose block is freed. The file's counters still include it."""

    sample: int
    slot: int
    weight: int
    blocks: int  # in 256ths
    is_pooled: bool


class Header(NamedTuple):
    """`struct header` in native/layout.h, with the freed samples taken off its totals."""

    magic: bytes
    created: int
    changes: int
    live_bytes: int
    pooled_bytes: int
    flags: int
    sites_used: int
    samples_used: int
    forked: int
    stop: int
    window_until: int
    window_interval: int
    window_id: int
    freed: tuple[FreedSample, ...] = ()

    def notes(self) -> tuple[Note, ...]:
        return tuple(note for flag, note in _NOTES.items() if self.flags & flag)


class Counters(NamedTuple):
    """`struct site` in native/layout.h."""

    live_bytes: int
    live_count: int  # in 256ths, like total_count
    total_bytes: int
    total_count: int
    newest_time: int
    serial: int
    newest_sample: int


class SiteOrigin(NamedTuple):
    """What tells one site from another: its stack, library, kind and window."""

    stack: tuple[Frame, ...]
    library: str | None
    arena: bool
    small_blocks: bool
    window_id: int
    is_reused: bool

    def site(self, size: int, count: int, resident: int | None, newest: Allocation | None) -> Site:
        blocks, small_objects = (count + _COUNT_SCALE // 2) // _COUNT_SCALE, size if self.is_reused else 0
        return Site(self.stack, self.library, self.arena, size, blocks, resident, newest, small_objects)


class Block(NamedTuple):
    """A sampled range of addresses, and the bytes that it stands for."""

    address: int
    size: int
    weight: int


@functools.lru_cache(maxsize=_MAX_INTERNED)
def _interned(value: _T) -> _T:
    """One copy of equal frames and stacks, since a job's processes mostly run the same code."""
    return value


def identity(name: str) -> tuple[int, int] | None:
    """The pid and start time in the name of a heap file or note."""
    pid, _, start_time = name.partition(".")[0].partition("-")
    ours = name.endswith((layout.SUFFIX, layout.NOTE_SUFFIX)) and pid.isdecimal() and start_time.isdecimal()
    return (int(pid), int(start_time)) if ours else None


def path_of(folder: str, pid: int) -> str:
    """Where a running process has its heap file."""
    return os.path.join(folder, f"{pid}-{proc.start_time(pid)}{layout.SUFFIX}")


class HeapFile:
    """An open heap file. Read its header first. Its methods raise `Damaged` for what cannot be right."""

    def __init__(self, path: str, mode: int = os.O_RDONLY) -> None:
        self.fd = os.open(path, mode | os.O_NOFOLLOW | os.O_NONBLOCK)
        self._name = os.path.basename(path)
        self._frames: dict[int, Frame] = {}
        self._texts: dict[int, str] = {}
        self._owners: str | None = None
        self._tables = Tables(self.fd)

    def __enter__(self) -> HeapFile:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.fd)

    def in_use(self) -> bool:
        """Whether a process has it mapped. Ask before reading: if not, what is read is final."""
        try:
            fcntl.flock(self.fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        fcntl.flock(self.fd, fcntl.LOCK_UN)
        # On overlayfs, as in most containers, the mapping does not keep the lock.
        owner = identity(self._name)
        start = os.pread(self.fd, layout.MAPPED_AT + 8, 0)
        address = int.from_bytes(start[layout.MAPPED_AT :], "little")
        size = BY_MAGIC.get(start[: len(layout.MAGIC)], Tables).mapped_bytes
        return owner is not None and proc.has_mapped(*owner, address, size, self._name)

    def header(self) -> Header | None:
        """The header, or None until the sampler has set the file up."""
        data = os.pread(self.fd, _HEADER.size, 0)
        if not data[: len(layout.MAGIC)].strip(b"\0"):
            return None
        if len(data) < _HEADER.size:
            raise Damaged
        header = Header(*_HEADER.unpack(data))
        in_range = header.sites_used < layout.MAX_SITES and header.samples_used < layout.MAX_SAMPLES
        if header.magic not in BY_MAGIC or not in_range or header.live_bytes >= _IMPOSSIBLE_BYTES:
            raise Damaged
        self._tables = BY_MAGIC[header.magic](self.fd)
        freed = tuple(map(self._freed, self._tables.freed_samples()))
        return header._replace(
            live_bytes=max(0, header.live_bytes - sum(it.weight for it in freed)),
            pooled_bytes=max(0, header.pooled_bytes - sum(it.weight for it in freed if it.is_pooled)),
            freed=freed,
        )

    def counters(
        self, header: Header, min_bytes: int = 0, limit: int = layout.MAX_SITES
    ) -> tuple[int, dict[int, Counters]]:
        """What all sites hold, and by slot the largest that hold at least `min_bytes`.

        The header's total is of an earlier moment, and may still count a block that no site has any more.
        """
        table = self._tables.first(layout.SITES, header.sites_used + 1)
        held = memoryview(table).cast("Q")[:: _SITE.size // 8].tolist()
        if max(held) >= _IMPOSSIBLE_BYTES:
            raise Damaged
        for freed in header.freed:
            if freed.slot < len(held):
                held[freed.slot] = max(0, held[freed.slot] - freed.weight)
        slots = [slot for slot, size in enumerate(held) if size >= min_bytes and slot > layout.OVERFLOW_SITE]
        slots.sort(key=held.__getitem__, reverse=True)
        sites = {slot: Counters._make(_SITE.unpack_from(table, slot * _SITE.size)) for slot in slots[:limit]}
        for freed in header.freed:
            if site := sites.get(freed.slot):
                sites[freed.slot] = site._replace(
                    live_bytes=held[freed.slot],
                    live_count=max(0, site.live_count - freed.blocks),
                    newest_sample=0 if site.newest_sample == freed.sample else site.newest_sample,
                )
        return sum(held), sites

    def origin(self, slot: int, serial: int) -> SiteOrigin | None:
        """The site's origin, or None if the slot has passed to another since its counters were read."""
        library_at, window_id, kind, size_class, depth, *ids, _ = self._entry(layout.STACKS, _STACK, slot)
        if not serial or self._entry(layout.STACKS, _STACK, slot)[-1] != serial:
            return None
        library = sys.intern(self._text(library_at).removesuffix(" (deleted)")) if library_at else None
        arena = kind == layout.KIND_LIBRARY_MAPPING and not (library or "").startswith(_MAPS_ON_REQUEST)
        is_reused = kind == layout.KIND_REUSED
        return SiteOrigin(self._stack(depth, ids), library, arena, size_class == 0, window_id, is_reused)

    def call_site(self, offset: int) -> tuple[int, Stack]:
        """The operation and the stack of a collective's site. A GPU's site has only the stack."""
        key = os.pread(self.fd, _STACK.size, offset).ljust(_STACK.size, b"\0")
        _, _, operation, _, depth, *ids, _ = _STACK.unpack(key)
        return operation, self._stack(depth, ids)

    def newest(self, counters: Counters) -> Allocation | None:
        if not counters.newest_sample:
            return None
        return Allocation(counters.newest_time / 1e9, self._block(counters.newest_sample).size)

    def blocks(self, header: Header, slot: int, limit: int) -> list[Block]:
        """Up to `limit` of a site's live samples, evenly spread among them."""
        if self._owners is None:
            # As text, the table can be searched in C for whole 16-bit entries.
            table = self._tables.first(layout.SAMPLE_SITES, header.samples_used + 1)
            self._owners = table.decode("utf-16-le", "replace")
        owners, mark = self._owners, chr(slot)
        first, last = owners.find(mark), owners.rfind(mark)
        if first < 0:
            return []
        if owners.count(mark) <= limit:
            indexes = [first]
            while indexes[-1] != last:
                indexes.append(owners.find(mark, indexes[-1] + 1))
        else:
            starts = (first + (last - first) * (2 * step + 1) // (2 * limit) for step in range(limit))
            indexes = sorted({owners.find(mark, start) for start in starts})
        freed = {it.sample for it in header.freed}
        blocks = (self._block(index) for index in indexes if index not in freed)
        return [block for block in blocks if block.size and not block.address & 1]

    def thread_heaps(self) -> set[int]:
        """Where glibc has had heaps for threads, in units of 64 MiB."""
        return set(memoryview(self._tables.thread_heaps()).cast("I")) - {0}

    def _stack(self, depth: int, ids: list[int]) -> Stack:
        if depth > layout.MAX_DEPTH:
            raise Damaged
        stack = []
        for entry in ids[:depth]:
            stack.append(self._frame(entry & ~layout.CALLERS_OMITTED))
            if entry & layout.CALLERS_OMITTED:
                stack.append(OMITTED)
        shared: Stack = _interned(tuple(stack))
        return shared

    def _freed(self, index: int) -> FreedSample:
        _, size, weight, is_pooled = self._entry(layout.SAMPLES, _SAMPLE, index)
        slot = int.from_bytes(self._tables.entry(layout.SAMPLE_SITES, index), "little")
        return FreedSample(index, slot, weight, weight * _COUNT_SCALE // max(1, size), bool(is_pooled))

    def _block(self, index: int) -> Block:
        block = Block._make(self._entry(layout.SAMPLES, _SAMPLE, index)[:3])
        if index >= layout.MAX_SAMPLES or max(block.size, block.weight) >= _IMPOSSIBLE_BYTES:
            raise Damaged
        return block

    def _frame(self, index: int) -> Frame:
        if index not in self._frames:
            file, function, line = self._entry(layout.FRAMES, _FRAME, index)
            self._frames[index] = _interned(Frame(self._text(file), line or None, self._text(function)))
        return self._frames[index]

    def _text(self, offset: int) -> str:
        if offset not in self._texts:
            data = os.pread(self.fd, layout.MAX_TEXT + 1, self._tables.text_at + offset)
            text, ended, _ = data.partition(b"\0")
            if not offset or not ended:
                raise Damaged
            self._texts[offset] = sys.intern(text.decode("utf-8", "surrogateescape"))
        return self._texts[offset]

    def _entry(self, table: int, shape: struct.Struct, index: int) -> tuple[int, ...]:
        return shape.unpack_from(self._tables.entry(table, index))
