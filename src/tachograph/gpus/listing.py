"""What `tacho gpus --json` prints."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from typing import Any

from tachograph.gpus import faults, inventory, ledger, occupancy, state
from tachograph.gpus.allocator import portion_of
from tachograph.gpus.nvml import NoGpus, Nvml
from tachograph.system import procfs


def listing() -> list[dict[str, Any]]:
    """A description of each GPU. Empty on a machine without any."""
    try:
        nvml = Nvml()
    except NoGpus:
        return []
    gpus, entries = inventory.read(nvml, faults.noted(nvml)), ledger.entries()
    return [describe(gpu, entries) for gpu in gpus]


def describe(gpu: inventory.GpuInfo, entries: list[ledger.LedgerEntry]) -> dict[str, Any]:
    held = occupancy.holdings(gpu, entries)
    room = occupancy.room(gpu, held)
    return {
        "uuid": gpu.uuid,
        "index": gpu.index,
        "name": gpu.name,
        "healthy": gpu.healthy,
        "fault": gpu.fault,
        "properties": {
            "compute_capability": gpu.compute_capability,
            "compute_mode": gpu.compute_mode,
            "driver_version": gpu.driver_version,
            "pci_bus_id": gpu.pci_bus_id,
            "mig_parent": gpu.mig_parent,
        },
        "utilization": gpu.utilization,
        "memory_total": gpu.memory_total,
        "memory_capacity": gpu.memory_capacity,
        "memory_used": gpu.memory_used,
        "memory_outside": None if gpu.memory_used is None else room.outside,
        "memory_allocatable": room.memory_left,
        "compute_total": inventory.COMPUTE_UNITS,
        "compute_allocatable": room.compute_left,
        "shares": [
            _who(entry)
            | {
                "pid": next(reversed(entry.living_pids()), None),
                "whole": bool(portion.whole),
                "memory": portion.memory,
                "compute": portion.compute,
                "memory_used": used,
                "mps": entry.mps_pipe is not None,
            }
            for entry, portion, used in held
        ],
        "outside": [_outsider(pid, size) for pid, size in occupancy.outsiders(gpu, held).items()],
        "waiting": [
            _who(entry)
            | {"gpus": entry.request.count, "memory": entry.request.memory, "compute": entry.request.compute}
            for entry in entries
            if entry.stage == ledger.WAITING and gpu.uuid in entry.allowed and portion_of(gpu, entry.request)
        ],
    }


def _who(entry: ledger.LedgerEntry) -> dict[str, Any]:
    since = time.time() - (ledger.now() - entry.arrived)
    return {"user": entry.user, "name": entry.name, "run": entry.run, "since": round(since)}


def _outsider(pid: int, size: int | None) -> dict[str, Any]:
    """A process that holds memory under no share. /proc may hide whose it is."""
    stat, user = procfs.stat_of(pid), None
    with suppress(OSError):
        user = state.user_name(os.stat(f"/proc/{pid}").st_uid)
    return {"pid": pid, "user": user, "name": state.plain(stat.name) if stat else None, "memory_used": size}
