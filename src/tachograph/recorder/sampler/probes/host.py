"""The whole machine."""

from __future__ import annotations

import os
from functools import cached_property
from glob import glob

from tachograph.record.tables import Host, Tables
from tachograph.recorder.sampler.probes.base import Probe
from tachograph.system.procfs import TICK_MS, KernelFile, field, read, stalled_usec

_SECTOR_BYTES = 512


class HostProbe(Probe):
    """Reads the host's memory, CPU, pressure, and disk and network traffic."""

    subject = "the host"
    period = 0.2

    def __init__(self) -> None:
        self._meminfo, self._stat = KernelFile("/proc/meminfo"), KernelFile("/proc/stat")
        self._pressure = {name: KernelFile(f"/proc/pressure/{name}") for name in ("cpu", "memory", "io")}

    @cached_property
    def _disks(self) -> list[KernelFile]:
        """The counters of real devices only: RAID and LVM would count the same bytes again."""
        return [KernelFile(f"{os.path.dirname(device)}/stat") for device in glob("/sys/block/*/device")]

    @cached_property
    def _real_interfaces(self) -> set[bytes]:
        return {os.fsencode(device.split("/")[-2]) for device in glob("/sys/class/net/*/device")}

    def read(self) -> Tables:
        meminfo = self._meminfo.read()
        swap_total, swap_free = field(meminfo, b"SwapTotal:", 1024), field(meminfo, b"SwapFree:", 1024)
        ticks = [int(word) for word in self._stat.read().partition(b"\n")[0].split()[1:9]]
        idle, iowait = ticks[3:5]
        disks = [columns for disk in self._disks if (columns := disk.read().split())]
        links = self._links()
        host = Host(
            memory_total=field(meminfo, b"MemTotal:", 1024),
            memory_available=field(meminfo, b"MemAvailable:", 1024),
            swap_total=swap_total,
            swap_used=None if swap_total is None or swap_free is None else swap_total - swap_free,
            cpu_total_ms=sum(ticks) * TICK_MS,
            cpu_busy_ms=(sum(ticks) - idle - iowait) * TICK_MS,
            cpu_iowait_ms=iowait * TICK_MS,
            disk_read=_total(disks, 2, _SECTOR_BYTES),
            disk_written=_total(disks, 6, _SECTOR_BYTES),
            network_received=_total(links, 0),
            network_sent=_total(links, 8),
            **{f"pressure_{name}_usec": stalled_usec(file.read()) for name, file in self._pressure.items()},
        )
        return {Host: {0: host}}

    def _links(self) -> list[list[bytes]]:
        """The counters of real interfaces, or of virtual ones if there are no others, as in a container."""
        rows = (line.partition(b":") for line in read("/proc/net/dev").splitlines()[2:])
        links = {name.strip(): counters for name, _, counters in rows if name.strip() != b"lo"}
        return [links[name].split() for name in links.keys() & self._real_interfaces or links]


def _total(rows: list[list[bytes]], column: int, unit: int = 1) -> int | None:
    return sum(int(row[column]) for row in rows) * unit if rows else None
