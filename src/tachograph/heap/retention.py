"""Measures the memory that glibc's malloc keeps after the job has freed it.

This is done from outside, because mallinfo takes the job's locks while it walks every free block.
"""

from __future__ import annotations

from tachograph.heap import layout, proc
from tachograph.heap.file import Block, HeapFile, path_of
from tachograph.heap.residency import Pagemap
from tachograph.heap.tables import Damaged

_THREAD_HEAP_BYTES = 64 << 20  # the size and alignment of the heaps that glibc makes for threads
_PAGEMAP_READS = 512


def allocator_retention(folder: str, pid: int) -> int | None:
    """Bytes that are resident in glibc's heaps and hold no live block. It takes milliseconds: ask rarely.

    None if the process has died, uses another malloc, or inherited heaps from a parent.
    """
    try:
        with HeapFile(path_of(folder, pid)) as file:
            heaps = _glibc_heaps(pid, file.thread_heaps()) if file.header() else []
            size = sum(heap.size for heap in heaps)
            with Pagemap(pid) as pagemap:
                found = [pagemap.presence([heap], _PAGEMAP_READS * heap.size // size) for heap in heaps]
            header, alive = file.header(), file.in_use()
    except (OSError, Damaged):
        return None
    if not header or not alive or header.forked or header.stop or header.flags & layout.OTHER_MALLOC:
        return None
    if proc.settled_anonymous(pid) is None:
        return None
    resident = sum(heap.size * sum(presence) for heap, presence in zip(heaps, found) if presence)
    return max(0, round(resident) - header.pooled_bytes)


def _glibc_heaps(pid: int, thread_heaps: set[int]) -> list[Block]:
    heaps = []
    with open(f"/proc/{pid}/maps", "rb") as maps:
        for line in maps:
            span, permissions, _, _, _, *name = line.split()
            if permissions != b"rw-p" or name not in ([], [b"[heap]"]):
                continue
            start, end = (int(bound, 16) for bound in span.split(b"-"))
            if name:
                heaps.append(Block(start, end - start, 1))
            # Adjacent full heaps show as one mapping. Whatever took a freed heap's place is rarely aligned.
            elif not start % _THREAD_HEAP_BYTES:
                bases = (
                    base
                    for base in range(start, end, _THREAD_HEAP_BYTES)
                    if base // _THREAD_HEAP_BYTES in thread_heaps
                )
                heaps += [Block(base, min(_THREAD_HEAP_BYTES, end - base), 1) for base in bases]
    return heaps
