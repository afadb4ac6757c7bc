"""Processes, as other users and the GPU driver name them."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache

from tachograph.system import procfs

_FIRST_PID_NAMESPACE = 0xEFFFFFFC


def is_alive(pid: int, start_ticks: int) -> bool:
    """Whether the process is running, even if /proc hides it."""
    if stat := procfs.stat_of(pid):
        return stat.start_ticks == start_ticks and not stat.has_ended
    try:
        os.kill(pid, 0)
    except PermissionError:  # another user's, hidden by the mount option hidepid
        return True
    except (OSError, OverflowError):
        pass
    return False


@cache
def boot_id() -> str:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()


@cache
def namespace() -> int:
    return os.stat("/proc/self/ns/pid").st_ino


def are_the_hosts() -> bool:
    return namespace() == _FIRST_PID_NAMESPACE


def are_ours(listed: Iterable[int]) -> bool:
    """Whether the driver's pids mean the same here. In a container, some drivers give the host's.

    One of those may equal a pid here by chance, so each must be a process that has the driver open.
    """
    return are_the_hosts() or all(_has_driver_open(pid) for pid in listed if pid)


def first_ancestor_among(pid: int, among: Collection[tuple[int, int]]) -> tuple[int, int] | None:
    """The nearest ancestor in `among`, as a pid and its start time. A process counts as its own ancestor."""
    seen = set()
    while pid not in seen and (stat := procfs.stat_of(pid)):
        if (pid, stat.start_ticks) in among:
            return pid, stat.start_ticks
        seen.add(pid)
        pid = stat.parent
    return None


def _has_driver_open(pid: int) -> bool:
    with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
        for descriptor in descriptors:
            with suppress(OSError):
                if os.readlink(descriptor.path).startswith("/dev/nvidia"):
                    return True
    return False
