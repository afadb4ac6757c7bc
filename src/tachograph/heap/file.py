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
from tachograph.record.frames import OMITTED, Frame

_T = TypeVar("_T")
_HEADER, _SITE, _STACK, _SAMPLE, _FRAME = map(
    struct.Struct, (layout.HEADER, layout.SITE, layout.STACK, layout.SAMPLE, layout.FRAME)
)
_IMPOSSIBLE_BYTES = 1 << 56  # more than any address space
_COUNT_SCALE = 256  # counts of blocks are stored in 256ths
_MAX_INTERNED = 4096
# These map memory for the line that calls them, not for an allocator of their own.
_MAPS_ON_REQUEST = ("mmap.", "libffi", "_ctypes.", "_cffi_backend.")
_NOTES = {
    layout.UNKNOWN_INTERPRETER: Note(
        "unknown_interpreter", "The sampler does not know this Python, so it names libraries and not lines."
    ),
    layout.TABLES_FULL: Note("tables_full", "The sampler's tables filled up, so some memory has no line."),
    layout.THINNED: Note("thinned", "The heap outgrew the sampler's table, so its estimates are coarser."),
    layout.BYPASSED: Note(
        "bypassed", "Another allocator is loaded ahead of the sampler, which therefore does not see malloc."
    ),
}


class Damaged(Exception):
    """The file holds something that the sampler cannot have written."""


class Header(NamedTuple):
    """`struct header` in native/layout.h."""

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
    """An open heap file. Its methods raise `Damaged` for what the sampler cannot have written."""

    def __init__(self, path: str, mode: int = os.O_RDONLY) -> None:
        self.fd = os.open(path, mode | os.O_NOFOLLOW | os.O_NONBLOCK)
        self._name = os.path.basename(path)
        self._frames: dict[int, Frame] = {}
        self._texts: dict[int, str] = {}
        self._owners: str | None = None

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
        address = int.from_bytes(os.pread(self.fd, 8, layout.MAPPED_AT), "little")
        return owner is not None and proc.has_mapped(*owner, address, layout.FILE_SIZE, self._name)

    def header(self) -> Header | None:
        """The header, or None until the sampler has set the file up."""
        data = os.pread(self.fd, _HEADER.size, 0)
        if not data[: len(layout.MAGIC)].strip(b"\0"):
            return None
        if len(data) < _HEADER.size:
            raise Damaged
        header = Header._make(_HEADER.unpack(data))
        in_range = header.sites_used < layout.MAX_SITES and header.samples_used < layout.MAX_SAMPLES
        if header.magic != layout.MAGIC or not in_range or header.live_bytes >= _IMPOSSIBLE_BYTES:
            raise Damaged
        return header

    def counters(
        self, header: Header, min_bytes: int = 0, limit: int = layout.MAX_SITES
    ) -> dict[int, Counters]:
        """By slot, the largest sites that hold at least `min_bytes`."""
        table = self._read(layout.SITES_AT, (header.sites_used + 1) * _SITE.size)
        held = memoryview(table).cast("Q")[:: _SITE.size // 8].tolist()
        if max(held) >= _IMPOSSIBLE_BYTES:
            raise Damaged
        slots = [slot for slot, size in enumerate(held) if size >= min_bytes and slot > layout.OVERFLOW_SITE]
        slots.sort(key=held.__getitem__, reverse=True)
        return {slot: Counters._make(_SITE.unpack_from(table, slot * _SITE.size)) for slot in slots[:limit]}

    def origin(self, slot: int, serial: int) -> SiteOrigin | None:
        """The site's origin, or None if the slot has passed to another since its counters were read."""
        at = layout.STACKS_AT + slot * _STACK.size
        library_at, window_id, kind, size_class, depth, *ids, _ = _STACK.unpack(self._read(at, _STACK.size))
        if not serial or self._read(at + _STACK.size - 4, 4) != serial.to_bytes(4, "little"):
            return None
        if depth > layout.MAX_DEPTH:
            raise Damaged
        stack = []
        for entry in ids[:depth]:
            stack.append(self._frame(entry & ~layout.CALLERS_OMITTED))
            if entry & layout.CALLERS_OMITTED:
                stack.append(OMITTED)
        library = sys.intern(self._text(library_at).removesuffix(" (deleted)")) if library_at else None
        arena = kind == layout.KIND_LIBRARY_MAPPING and not (library or "").startswith(_MAPS_ON_REQUEST)
        is_reused = kind == layout.KIND_REUSED
        return SiteOrigin(_interned(tuple(stack)), library, arena, size_class == 0, window_id, is_reused)

    def newest(self, counters: Counters) -> Allocation | None:
        if not counters.newest_sample:
            return None
        return Allocation(counters.newest_time / 1e9, self._block(counters.newest_sample).size)

    def blocks(self, header: Header, slot: int, limit: int) -> list[Block]:
        """Up to `limit` of a site's live samples, evenly spread among them."""
        if self._owners is None:
            # As text, the table can be searched in C for whole 16-bit entries.
            table = self._read(layout.SAMPLE_SITES_AT, 2 * (header.samples_used + 1))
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
        blocks = map(self._block, indexes)
        return [block for block in blocks if block.size and not block.address & 1]

    def thread_heaps(self) -> set[int]:
        """Where glibc has had heaps for threads, in units of 64 MiB."""
        table = self._read(layout.THREAD_HEAPS_AT, layout.SITES_AT - layout.THREAD_HEAPS_AT)
        return set(memoryview(table).cast("I")) - {0}

    def _block(self, index: int) -> Block:
        block = Block._make(self._entry(layout.SAMPLES_AT, _SAMPLE, index))
        if index >= layout.MAX_SAMPLES or max(block.size, block.weight) >= _IMPOSSIBLE_BYTES:
            raise Damaged
        return block

    def _frame(self, index: int) -> Frame:
        if index not in self._frames:
            file, function, line = self._entry(layout.FRAMES_AT, _FRAME, index)
            self._frames[index] = _interned(Frame(self._text(file), line or None, self._text(function)))
        return self._frames[index]

    def _text(self, offset: int) -> str:
        if offset not in self._texts:
            text, ended, _ = os.pread(self.fd, layout.MAX_TEXT + 1, layout.TEXT_AT + offset).partition(b"\0")
            if not offset or not ended:
                raise Damaged
            self._texts[offset] = sys.intern(text.decode("utf-8", "surrogateescape"))
        return self._texts[offset]

    def _entry(self, table_at: int, shape: struct.Struct, index: int) -> tuple[int, ...]:
        return shape.unpack(self._read(table_at + index * shape.size, shape.size))

    def _read(self, offset: int, size: int) -> bytes:
        data = os.pread(self.fd, size, offset)
        if len(data) < size:
            raise Damaged
        return data
