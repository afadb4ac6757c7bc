"""What the heap sampler reports. Sizes are bytes, and all are estimates from samples."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from tachograph.record.frames import Frame

_MIN_MEASURED_SHARE = 1 / 2  # of a site's bytes, for its residency to count as known


class Allocation(NamedTuple):
    """When one large block was allocated, and its size."""

    time: float  # seconds on CLOCK_BOOTTIME
    size: int


class Site(NamedTuple):
    """The memory allocated from one Python stack through one native library."""

    stack: tuple[Frame, ...]  # innermost first; empty for a thread with no Python stack
    library: str | None  # base name of the file whose code called the allocator
    arena: bool  # the library mapped it to share out by itself, so the stack only shows who asked first
    bytes: int
    blocks: int
    resident: int | None  # the part of `bytes` that is in RAM, as last measured
    newest: Allocation | None  # its latest block of 1 MiB or more, unless that has been freed
    small_objects: int = 0  # the part of `bytes` that the interpreter may since have handed to another line
    block_size: int | None = None  # the mean by bytes, so that a few small blocks do not hide a large one


class Note(NamedTuple):
    """Something that limits what the sampler saw of a process."""

    kind: str  # stood_down, unknown_interpreter, bypassed, tables_full, thinned or damaged
    text: str


class ProcessHeap(NamedTuple):
    """What one process holds, by site."""

    pid: int
    start_time: int  # clock ticks after boot, as in /proc/PID/stat
    alive: bool
    forked: bool  # what it inherited is charged to its parent
    notes: tuple[Note, ...]
    bytes: int | None  # all that it holds, also at sites too small to list
    sites: tuple[Site, ...]  # largest first


def merge(parts: Iterable[Site]) -> tuple[Site, ...]:
    """Join the parts that share an origin; the sampler keeps them apart by block size and by window."""
    groups: dict[object, list[Site]] = {}
    for part in parts:
        groups.setdefault(part[:3], []).append(part)
    return tuple(sorted(map(_join, groups.values()), key=lambda site: -site.bytes))


def _join(parts: list[Site]) -> Site:
    total = sum(part.bytes for part in parts)
    measured = sum(part.bytes for part in parts if part.resident is not None)
    is_known = measured > total * _MIN_MEASURED_SHARE or all(part.resident is not None for part in parts)
    return parts[0]._replace(
        bytes=total,
        small_objects=sum(part.small_objects for part in parts),
        blocks=sum(part.blocks for part in parts),
        block_size=sum(part.bytes**2 // max(1, part.blocks) for part in parts) // max(1, total),
        resident=sum(part.resident or 0 for part in parts) if is_known else None,
        newest=max((part.newest for part in parts if part.newest), default=None),
    )
