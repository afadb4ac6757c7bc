"""Which machine, boot and pid namespace this is: whether a record's pids and clock mean anything here."""

from __future__ import annotations

import os
import time
from typing import NamedTuple

_FIRST_PID_NAMESPACE = 0xEFFFFFFC


class Place(NamedTuple):
    """Where a process runs."""

    node: str
    boot_id: str | None
    pid_namespace: int | None

    @property
    def sees_host_pids(self) -> bool:
        """Whether pids here are the ones that the kernel log and the GPU driver use."""
        return self.pid_namespace == _FIRST_PID_NAMESPACE


def here() -> Place:
    node = os.uname().nodename
    try:
        with open("/proc/sys/kernel/random/boot_id") as boot:
            return Place(node, boot.read().strip(), os.stat("/proc/self/ns/pid").st_ino)
    except OSError:
        return Place(node, None, None)


def uptime() -> float:
    """The record's clock. Nobody can set it, and it runs on through a suspend."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)
