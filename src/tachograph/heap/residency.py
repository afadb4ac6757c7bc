"""Estimates, from a few reads of /proc/PID/pagemap, how much of a range of addresses is in RAM."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from tachograph.heap.file import Block
from tachograph.system.procfs import PAGE

_PAGES_PER_READ = 32
_GOLDEN_RATIO = 0.6180339887498949
_ADDRESS_MASK = (1 << 56) - 1  # aarch64 may tag the top byte
_OWN, _SHARED = b"o", b"s"
_PRESENT, _EXCLUSIVE = 0x80, 0x01
# By the top byte of a pagemap entry.
_PAGE_KINDS = b"".join(
    b"-" if not top & _PRESENT else _OWN if top & _EXCLUSIVE else _SHARED for top in range(256)
)


class Presence(NamedTuple):
    """The fractions of a range that are in RAM."""

    own: float
    shared: float  # with a forked relative; or it is the zero page, which looks alike and costs nothing


class Pagemap:
    """An open /proc/PID/pagemap."""

    def __init__(self, pid: int) -> None:
        self._fd = os.open(f"/proc/{pid}/pagemap", os.O_RDONLY)

    def __enter__(self) -> Pagemap:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._fd)

    def presence(self, blocks: Sequence[Block], reads: int) -> Presence | None:
        """The mean over the blocks, by weight, in about `reads` reads."""
        own = shared = total = 0.0
        for block in blocks:
            kinds = self._sample(block, max(1, reads // len(blocks)))
            if kinds:
                own += block.weight * kinds.count(_OWN) / len(kinds)
                shared += block.weight * kinds.count(_SHARED) / len(kinds)
                total += block.weight
        return Presence(own / total, shared / total) if total else None

    def _sample(self, block: Block, reads: int) -> bytes:
        first, pages = (block.address & _ADDRESS_MASK) // PAGE, -(-block.size // PAGE)
        if pages <= reads * _PAGES_PER_READ:
            entries = os.pread(self._fd, pages * 8, first * 8)
        else:
            # One run in each stretch, at irregular places, so that no stride of the job's can hide from it.
            stretch = pages / reads
            starts = (
                step * stretch + (stretch - _PAGES_PER_READ) * ((first + step) * _GOLDEN_RATIO % 1)
                for step in range(reads)
            )
            entries = b"".join(
                os.pread(self._fd, _PAGES_PER_READ * 8, (first + int(start)) * 8) for start in starts
            )
        return entries[7::8].translate(_PAGE_KINDS)
