"""Wakes the sampler when the job's cgroup runs out of memory, to catch the victim while it still holds it."""

from __future__ import annotations

import os
import select
from contextlib import suppress

from tachograph.system import cgroups, linux, procfs

_MAX_EVENTS_BYTES = 512


class OomAlarm:
    """A descriptor to poll for the cgroup's OOM events. `fd` is None where the kernel offers us none."""

    def __init__(self, memory: cgroups.Hierarchy | None) -> None:
        self.fd: int | None = None
        self.is_v2 = memory is not None and memory.version == 2
        self.poll_mask = select.POLLPRI if self.is_v2 else select.POLLIN
        self._counts = b""
        folder = memory and cgroups.counting_folder(memory)
        with suppress(OSError):
            if folder and self.is_v2:
                self.fd = os.open(f"{folder}/memory.events", os.O_RDONLY)
                self.has_fired()
            elif folder:
                notices, control = linux.eventfd(), os.open(f"{folder}/memory.oom_control", os.O_RDONLY)
                procfs.write(f"{folder}/cgroup.event_control", f"{notices} {control}")
                self.fd = notices

    def has_fired(self) -> bool:
        """Whether the cgroup ran out of memory.

        Call it when `fd` is ready, as in v2 it is after any reclaim.
        """
        with suppress(OSError):
            if self.fd is not None and not self.is_v2:
                return bool(os.read(self.fd, 8))
            if self.fd is not None:
                before, self._counts = (
                    self._counts,
                    os.pread(self.fd, _MAX_EVENTS_BYTES, 0).partition(b"oom")[2],
                )
                return self._counts != before
        return False
