"""The inventory and the ledger together: how full each GPU is, and of whom."""

from __future__ import annotations

from typing import NamedTuple

from tachograph.gpus import pids
from tachograph.gpus.allocator import Room
from tachograph.gpus.grant import Portion
from tachograph.gpus.inventory import GpuInfo
from tachograph.gpus.ledger import LedgerEntry
from tachograph.system import procfs


class GpuTenant(NamedTuple):
    """One share on one GPU, and the memory that it uses there if that is known."""

    entry: LedgerEntry
    portion: Portion
    used: int | None


def holdings(gpu: GpuInfo, entries: list[LedgerEntry]) -> list[GpuTenant]:
    """The shares on this GPU."""
    held = [(entry, portion) for entry in entries for portion in entry.portions if portion.uuid == gpu.uuid]
    by_pid = gpu.memory_by_pid
    if not held or by_pid is None or not pids.are_ours(by_pid):
        return [GpuTenant(entry, portion, None) for entry, portion in held]
    owners = {process: entry.path for entry, _ in held for process in entry.processes.items()}
    sizes: dict[str, list[int | None]] = {}
    for pid, size in by_pid.items():
        if ancestor := pids.first_ancestor_among(pid, owners):
            sizes.setdefault(owners[ancestor], []).append(size)
    return [GpuTenant(entry, portion, _use(entry, sizes.get(entry.path, []), gpu)) for entry, portion in held]


def room(gpu: GpuInfo, held: list[GpuTenant]) -> Room:
    """What is taken of the GPU, by those shares and outside tacho."""
    inside = sum(holding.used or 0 for holding in held)
    excess = sum(max(0, (holding.used or 0) - (holding.portion.memory or 0)) for holding in held)
    portions = tuple(holding.portion for holding in held)
    used = gpu.memory_used
    if used is None:  # as with unified memory, where each process's is still known
        used = sum(filter(None, (gpu.memory_by_pid or {}).values())) - gpu.memory_for_display
    return Room(gpu, portions, _outside(gpu, max(0, used - inside), held), excess)


def _outside(gpu: GpuInfo, unexplained: int, held: list[GpuTenant]) -> int:
    """The memory in use that belongs to no share.

    What has come since a share whose use is unknown was taken counts as that share's, up to its size.
    """
    unknown = [holding for holding in held if holding.used is None]
    booked = sum(holding.portion.memory or 0 for holding in unknown)
    earlier = max((holding.entry.outside.get(gpu.uuid, 0) for holding in unknown), default=0)
    return max(unexplained - booked, min(unexplained, earlier))


def _use(entry: LedgerEntry, sizes: list[int | None], gpu: GpuInfo) -> int | None:
    if None in sizes:
        return None
    if not sizes and gpu.memory_by_pid and not any(map(procfs.stat_of, entry.processes)):
        return None  # its processes are hidden from us
    return sum(filter(None, sizes))
