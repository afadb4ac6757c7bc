"""Wakes the sampler when the job's cgroup runs out of memory, to catch the victim while it still holds it."""

from __future__ import annotations

import os
import select
from contextlib import suppress

from tachograph.system import cgroups, linux, procfs


class OomAlarm:
    """`fd` is None where the kernel offers us no such notice."""

    def __init__(self, memory: cgroups.Hierarchy | None) -> None:
        self.fd: int | None = None
        self.is_v2 = memory is not None and memory.version == 2
        self.poll_mask = select.POLLPRI if self.is_v2 else select.POLLIN
        self._counts = b""
        folder = memory and cgroups.counting_folder(memory)
        with suppress(OSError):
            if folder and self.is_v2:
                self.fd = os.open(f"{folder}/memory.events", os.O_RDONLY)
                self.has_rung()
            elif folder:
                notices, control = linux.eventfd(), os.open(f"{folder}/memory.oom_control", os.O_RDONLY)
                procfs.write(f"{folder}/cgroup.event_control", f"{notices} {control}")
                self.fd = notices

    def has_rung(self) -> bool:
        """Call when `fd` is ready. In v2 it is also ready after every harmless reclaim."""
        with suppress(OSError):
            if self.fd is not None and not self.is_v2:
                return bool(os.read(self.fd, 8))
            if self.fd is not None:
                before, self._counts = self._counts, os.pread(self.fd, 512, 0).partition(b"oom")[2]
                return self._counts != before
        return False
