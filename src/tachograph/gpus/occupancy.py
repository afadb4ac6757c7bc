"""The inventory and the ledger together: how full each GPU is, and of whom."""

from __future__ import annotations

import os
from typing import NamedTuple

from tachograph.common.errors import TachoError
from tachograph.common.units import parse_size
from tachograph.gpus import pids
from tachograph.gpus.allocator import Room
from tachograph.gpus.grant import Portion
from tachograph.gpus.inventory import GpuInfo
from tachograph.gpus.ledger import LedgerEntry
from tachograph.system import procfs

_IGNORE_VARIABLE = "TACHO_GPU_IGNORE"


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
    return [GpuTenant(entry, portion, _use(entry, sizes.get(entry.path, []))) for entry, portion in held]


def outsiders(gpu: GpuInfo, held: list[GpuTenant]) -> dict[int, int | None]:
    """The memory of each process that is known to be under no share."""
    by_pid = gpu.memory_by_pid or {}
    if not pids.are_ours(by_pid) or any(holding.used is None for holding in held):
        return {}
    owners = {process for holding in held for process in holding.entry.processes.items()}
    return {pid: size for pid, size in by_pid.items() if not pids.first_ancestor_among(pid, owners)}


def room(gpu: GpuInfo, held: list[GpuTenant]) -> Room:
    """What is taken of the GPU, by those shares and outside tacho."""
    inside = sum(holding.used or 0 for holding in held)
    excess = sum(max(0, (holding.used or 0) - (holding.portion.memory or 0)) for holding in held)
    portions = tuple(holding.portion for holding in held)
    used = gpu.memory_used
    # Unified memory has no figure, and a NUMA node's includes the kernel's cache. Each process's is known.
    if used is None or (gpu.is_numa_node and gpu.memory_by_pid is not None and pids.are_the_hosts()):
        used = sum(filter(None, (gpu.memory_by_pid or {}).values())) - gpu.memory_for_display
    return Room(gpu, portions, _outside(gpu, max(0, used - inside - _ignored_bytes()), held), excess)


def _ignored_bytes() -> int:
    try:
        return parse_size(os.environ[_IGNORE_VARIABLE]) if os.environ.get(_IGNORE_VARIABLE) else 0
    except (TachoError, ValueError) as error:
        raise TachoError(f"{_IGNORE_VARIABLE}: {error}") from None


def _outside(gpu: GpuInfo, unexplained: int, held: list[GpuTenant]) -> int:
    """The memory in use that belongs to no share.

    What has come since a share whose use is unknown was taken counts as that share's, up to its size.
    """
    unknown = [holding for holding in held if holding.used is None]
    booked = sum(holding.portion.memory or 0 for holding in unknown)
    earlier = max((holding.entry.outside.get(gpu.uuid, 0) for holding in unknown), default=0)
    return max(unexplained - booked, min(unexplained, earlier))


def _use(entry: LedgerEntry, sizes: list[int | None]) -> int | None:
    if None in sizes:
        return None
    is_hidden = entry.processes and not any(map(procfs.stat_of, entry.processes))  # as by hidepid
    if not sizes and (entry.is_foreign or is_hidden):
        return None  # current drivers list only the processes of the caller's own container
    return sum(filter(None, sizes))
