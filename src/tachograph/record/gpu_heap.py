"""What the job's lines held on its GPUs, over time (docs/record.md)."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from tachograph.record import layout, schema
from tachograph.record.definitions import DefinitionReader, DefinitionWriter
from tachograph.record.frames import Stack
from tachograph.record.sample_reader import SampleFile
from tachograph.record.sample_writer import SampleWriter
from tachograph.record.tables import GPU_HEAP_TABLES, GpuPool, GpuSite, Sample

_MAX_BLOCK_RATIO = 3  # of a key frame's size, since a verdict decodes each snapshot from a key frame


class SiteState(NamedTuple):
    """What one stack held."""

    key: int
    stack: Stack
    row: GpuSite


class PoolState(NamedTuple):
    """What one process's allocator had of one GPU, in the snapshot of that time."""

    time: float
    row: GpuPool
    sites: list[SiteState]


class GpuHeapWriter:
    """Appends snapshots."""

    def __init__(self, folder: str) -> None:
        path = os.path.join(folder, layout.GPU_HEAP)
        self._samples = SampleWriter(path, GPU_HEAP_TABLES, _MAX_BLOCK_RATIO)
        self._definitions = DefinitionWriter(path + layout.HEAP_SITES_SUFFIX)

    def add_site(self, pool: int, stack: Stack) -> int:
        return self._definitions.add_site(stack, pool=pool)

    def append(self, time: float, pools: dict[int, GpuPool], sites: dict[int, GpuSite]) -> int:
        """Writes one snapshot, and returns the number of bytes that it took."""
        size = self._definitions.flush()
        return size + self._samples.append(time, {GpuPool: {**pools}, GpuSite: {**sites}})


class GpuHeapHistory:
    """One recorder's snapshots. The last one has the peaks and failures that matter, also of the dead."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._path = os.path.join(folder, layout.GPU_HEAP)
        self._samples = SampleFile(self._path)  # before the sites, which then include all that it refers to
        self._sites: dict[int, tuple[int, Stack] | None] = {}

    @cached_property
    def last(self) -> list[PoolState]:
        final = self._samples.last()
        return self._pools(final) if final else []

    def at(self, time: float) -> list[PoolState]:
        """The pools of living processes, in the latest snapshot at or before `time`."""
        return next(iter(self.at_each([time])), [])

    def at_each(self, times: Iterable[float]) -> list[list[PoolState]]:
        """The same for several times, in order and without repeats."""
        snapshots = map(self._pools, self._samples.at_each(sorted(times)))
        return [[pool for pool in pools if not pool.row.has_died] for pools in snapshots]

    def _pools(self, sample: Sample) -> list[PoolState]:
        pools = {key: PoolState(sample.time, row, []) for key, row in sample.rows(GpuPool).items()}
        for key, row in sample.rows(GpuSite).items():
            if key not in self._sites:
                found = self._definitions.site(key, schema.is_gpu_site)
                self._sites[key] = found and (found[0]["pool"], found[1])
            if (site := self._sites[key]) and site[0] in pools:
                pools[site[0]].sites.append(SiteState(key, site[1], row))
        return [
            pool
            for pool in pools.values()
            if None not in pool.row and all(None not in it.row for it in pool.sites)
        ]

    @cached_property
    def _definitions(self) -> DefinitionReader:
        return DefinitionReader(self._path + layout.HEAP_SITES_SUFFIX)
