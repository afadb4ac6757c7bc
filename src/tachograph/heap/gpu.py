"""Reads the GPU memory that native/gpu.c has counted in a process's heap file."""

from __future__ import annotations

import os
import struct
import uuid
from typing import NamedTuple

from tachograph.heap import layout
from tachograph.heap.file import HeapFile
from tachograph.heap.tables import Damaged, Tables
from tachograph.record.frames import Stack

_GPUS, _POOL, _SITE = map(struct.Struct, (layout.GPUS, layout.GPU_POOL, layout.GPU_SITE))
_TICK = struct.Struct("<Q")


class Pool(NamedTuple):
    """`struct gpu_pool`: what one process's allocator has of one device."""

    tick: int
    seen_tick: int
    allocated: int
    reserved: int
    low: int
    high: int
    peak: int
    reserved_at_peak: int
    peak_number: int
    failures: int
    failed_at: int  # nanoseconds on CLOCK_BOOTTIME
    asked: int
    allocated_at_failure: int
    reserved_at_failure: int
    failed_site: int
    raw_uuid: bytes

    @property
    def uuid(self) -> str | None:
        """Without the "GPU-" or "MIG-" that NVML puts before it."""
        return str(uuid.UUID(bytes=self.raw_uuid)) if any(self.raw_uuid) else None


class Use(NamedTuple):
    """`struct gpu_use`."""

    bytes: int
    earlier_most: int
    gain: int
    passes: int
    rises: int


class Site(NamedTuple):
    """`struct gpu_site`."""

    slot: int
    print: int  # tells a slot's successive stacks apart
    key_at: int
    bytes: int
    at_peak: int
    at_failure: Use


class GpuFile:
    """One process's GPU memory. The file stays open, so it can be read after the process has died."""

    def __init__(self, file: HeapFile, offset: int) -> None:
        self.file, self._offset, self._tables = file, offset, Tables(file.fd)

    @classmethod
    def open(cls, path: str) -> GpuFile | None:
        """None if its process has allocated nothing on a GPU."""
        file = HeapFile(path, os.O_RDWR)
        if offset := int.from_bytes(os.pread(file.fd, 4, layout.GPUS_AT), "little"):
            return cls(file, offset)
        os.close(file.fd)
        return None

    def pools(self) -> dict[int, Pool]:
        """By CUDA's number for the device. `low` and `high` are those since the last call."""
        found = {}
        for device, offset in enumerate(self._read(_GPUS, self._offset)[2:]):
            if offset:
                pool = Pool._make(self._read(_POOL, offset))
                if pool.seen_tick == pool.tick:
                    os.pwrite(self.file.fd, _TICK.pack(pool.tick + 1), offset)
                else:  # nothing has happened since
                    pool = pool._replace(low=pool.allocated, high=pool.allocated)
                found[device] = pool
        return found

    @property
    def is_thinned(self) -> bool:
        return bool(self._read(_GPUS, self._offset)[1])

    def sites(self, device: int, pool: Pool) -> list[Site]:
        used = self._read(_GPUS, self._offset)[0]
        if used >= layout.MAX_GPU_SITES:
            raise Damaged
        table = self._tables.first(layout.GPU_SITES, used + 1) if used else b""
        return [
            Site(slot, print_, key_at, held, at_peak if number == pool.peak_number else held, Use(*failure))
            for slot, (held, *failure, at_peak, number, print_, key_at, own) in enumerate(
                _SITE.iter_unpack(table)
            )
            if print_ and own == device
        ]

    def stack(self, site: Site) -> Stack:
        return self.file.call_site(site.key_at)[1]

    def close(self) -> None:
        os.close(self.file.fd)

    def _read(self, shape: struct.Struct, offset: int) -> tuple[int, ...]:
        data = os.pread(self.file.fd, shape.size, offset)
        if len(data) < shape.size:
            raise Damaged
        return shape.unpack(data)
