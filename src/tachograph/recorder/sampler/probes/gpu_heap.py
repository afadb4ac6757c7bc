"""What PyTorch's allocator holds on each GPU, and for which lines."""

from __future__ import annotations

import os
import time
from collections import Counter
from contextlib import suppress

from tachograph.common.token_bucket import TokenBucket
from tachograph.common.units import MIB
from tachograph.heap import layout
from tachograph.heap.file import identity
from tachograph.heap.gpu import GpuFile
from tachograph.heap.tables import Damaged
from tachograph.record.events import GPU_LINES_SUBJECT, GpuFound, Unobserved
from tachograph.record.gpu_heap import GpuHeapWriter
from tachograph.record.tables import GpuAllocator, Row, Tables
from tachograph.recorder.sampler.gpu_pool import FollowedPool
from tachograph.recorder.sampler.probes.base import EventQueue, Probe
from tachograph.recorder.sampler.probes.gpus import GpusProbe
from tachograph.recorder.sampler.probes.processes import ProcessesProbe
from tachograph.recorder.shared import SharedState
from tachograph.system import procfs
from tachograph.system.source import Sources

_CORE_SHARE, _BURST_SECONDS = 0.001, 1
_BYTES_PER_SECOND, _BURST_BYTES = 30, 2 * MIB
_GAP_SHARE, _MIN_GAP_SECONDS, _MAX_GAP_SECONDS = 1 / 10, 1, 60  # of the run so far, between snapshots
_MAX_DEAD_POOLS = 8  # of those that failed last, and as many of those that held most
_MIN_UNREPORTED_BYTES = 1536 * MIB  # more than CUDA's context and libraries take
_SILENT_ALLOCATORS = {
    b"jaxlib": "JAX does not tell for which line it allocates",
    b"libtensorflow": "TensorFlow does not tell for which line it allocates",
    b"libc10_cuda": "PyTorch reported no allocation: either its version or its allocator is unknown to tacho",
    b"cupy": "CuPy does not tell for which line it allocates",
}


class GpuHeapProbe(Probe):
    """Polls the heap files of the processes that use a GPU, and writes snapshots to a stream of their own."""

    subject = GPU_LINES_SUBJECT

    def __init__(
        self,
        processes: ProcessesProbe,
        gpus: GpusProbe,
        events: EventQueue,
        shared: SharedState,
        folder: str,
        heap_folder: str,
    ) -> None:
        self._processes, self._gpus, self._events, self._shared = processes, gpus, events, shared
        self._folder, self._heap_folder = folder, heap_folder
        self._budget_file = procfs.KernelFile(os.path.join(heap_folder, layout.BUDGET_NAME))
        self._sources = Sources(time.time() - shared.now())
        self._users = bytes(8)
        self._files: dict[tuple[int, int], GpuFile] = {}  # by pid and start time
        self._pools: dict[tuple[int, int, int], FollowedPool] = {}  # and by CUDA's number for the device
        self._pool_count = 0
        self._keys_without_nvml: dict[str | None, int] = {}
        self._writer: GpuHeapWriter | None = None
        self._cpu = TokenBucket(_CORE_SHARE, _BURST_SECONDS)
        self._space = TokenBucket(_BYTES_PER_SECOND, _BURST_BYTES)
        self._written_at = 0.0
        self._looked_at: set[int] = set()
        self._noted: set[str] = set()

    def read(self, is_last: bool = False) -> Tables:
        self._find_files()
        self._note_silent_allocators()
        if not self._files:
            return {}
        now, dead = self._events.now(), []
        for owner, file in self._files.items():
            is_alive = owner[0] in self._processes.members or file.file.in_use()
            try:
                self._poll(owner, file, is_alive)
            except Damaged:
                self._note("the sampler's file is damaged")
                self._pools = {key: pool for key, pool in self._pools.items() if key[:2] != owner}
                is_alive = False
            if not is_alive:
                dead.append(owner)
        if dead or is_last or self._is_due(now):
            self._snapshot(now)
        for owner in dead:
            self._files.pop(owner).close()
        return {GpuAllocator: self._totals()}

    def read_last(self) -> Tables:
        return self.read(is_last=True)

    def weights(self) -> Counter[int]:
        """The bytes of weights on each GPU, at the latest snapshot."""
        found: Counter[int] = Counter()
        for pool in list(self._pools.values()):
            found[pool.gpu] += pool.weights if pool.is_alive else 0
        return found

    def _find_files(self) -> None:
        users = self._budget_file.read()[layout.BUDGET_GPU_USERS_AT :][:8]
        if users == self._users:
            return
        self._users = users
        known = {key[:2] for key in self._pools} | self._files.keys()
        for name in os.listdir(self._heap_folder):
            if (owner := identity(name)) and owner not in known and name.endswith(layout.SUFFIX):
                with suppress(FileNotFoundError):
                    if file := GpuFile.open(os.path.join(self._heap_folder, name)):
                        self._files[owner] = file

    def _poll(self, owner: tuple[int, int], file: GpuFile, is_alive: bool) -> None:
        for device, reading in file.pools().items():
            if (key := (*owner, device)) not in self._pools:
                self._pool_count += 1
                gpu = self._key_of(reading.uuid, device)
                self._pools[key] = FollowedPool(self._pool_count, owner[0], gpu, file, device, reading)
            self._pools[key].update(reading, is_alive, self._events.now())

    def _key_of(self, uuid: str | None, device: int) -> int:
        """The GPU's key in the record. Where NVML does not know it, CUDA's number must do."""
        if uuid in self._gpus.keys:
            return self._gpus.keys[uuid]
        if uuid is None:
            if device not in (*self._gpus.keys.values(), *self._keys_without_nvml.values()):
                self._keys_without_nvml[str(device)] = device
                self._events.add(GpuFound(id=device, uuid=None, name=None))
            return device
        if uuid not in self._keys_without_nvml:
            taken = {*self._gpus.keys.values(), *self._keys_without_nvml.values()}
            self._keys_without_nvml[uuid] = key = max(taken) + 1 if device in taken else device
            self._events.add(GpuFound(id=key, uuid=f"GPU-{uuid}", name=None))
        return self._keys_without_nvml[uuid]

    def _is_due(self, now: float) -> bool:
        pools = [pool for pool in self._pools.values() if pool.is_alive]
        if any(pool.has_news for pool in pools):
            return self._cpu.left(now) > -_BURST_SECONDS and self._space.left(now) > -_BURST_BYTES
        gap = min(max(_MIN_GAP_SECONDS, now * _GAP_SHARE), _MAX_GAP_SECONDS)
        is_stale = now - self._written_at >= gap and any(pool.has_changed for pool in pools)
        return is_stale and self._cpu.left(now) > 0 and self._space.left(now) > 0

    def _snapshot(self, now: float) -> None:
        began, self._written_at = time.thread_time(), now
        try:
            self._writer = self._writer or GpuHeapWriter(self._folder)
            for key, pool in self._pools.items():
                if key[:2] in self._files:
                    with suppress(Damaged):
                        pool.take_snapshot(self._writer, self._sources, self._shared.origin)
            pools = {it.key: it.row for it in self._pools.values()}
            sites = {key: row for it in self._pools.values() for key, row in it.sites.items()}
            self._space.spend(self._writer.append(now, pools, sites))
        except OSError as error:
            self._shared.warn_of_store(error)
        self._forget_the_unimportant_dead()
        self._cpu.spend(time.thread_time() - began)

    def _forget_the_unimportant_dead(self) -> None:
        dead = [pool for pool in self._pools.values() if not pool.is_alive]
        kept = sorted(dead, key=lambda pool: pool.row.peak)[-_MAX_DEAD_POOLS:]
        kept += sorted(dead, key=lambda pool: (pool.row.failed_at_ms, pool.key))[-_MAX_DEAD_POOLS:]
        self._pools = {key: pool for key, pool in self._pools.items() if pool.is_alive or pool in kept}

    def _totals(self) -> dict[int, Row]:
        totals: dict[int, Row] = {}
        for pool in self._pools.values():
            if pool.is_alive:
                own, others = pool.reading, totals.get(pool.gpu, (0, 0, 0))
                amounts = zip((own.low, own.high, own.reserved), others)
                totals[pool.gpu] = GpuAllocator(*(size + (other or 0) for size, other in amounts))
        return totals

    def _note_silent_allocators(self) -> None:
        if any(file.is_thinned for file in self._files.values() if not self._noted):
            self._note("a process held so many tensors that the small ones are estimated from samples")
        for pid, size in self._gpus.job_memory.items():
            if size >= _MIN_UNREPORTED_BYTES and pid not in self._looked_at:
                self._looked_at.add(pid)
                self._find_files()
                if all(pid != owner[0] for owner in self._files):
                    with suppress(OSError), open(f"/proc/{pid}/maps", "rb") as file:
                        maps = file.read()
                        for library in [it for it in _SILENT_ALLOCATORS if it in maps][:1]:
                            self._note(_SILENT_ALLOCATORS[library])

    def _note(self, reason: str) -> None:
        if reason not in self._noted:
            self._noted.add(reason)
            self._events.add(Unobserved(subject=self.subject, reason=reason))
