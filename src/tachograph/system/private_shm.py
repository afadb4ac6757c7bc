"""A /dev/shm of a chosen size, seen only by the job and its recorder."""

from __future__ import annotations

import os

from tachograph.common.errors import TachoError
from tachograph.system import linux, procfs

REMEDY = (
    "It needs root or unprivileged user namespaces. "
    "In Docker pass --shm-size; in Kubernetes mount a memory volume at /dev/shm."
)


def mount(size: int) -> None:
    """Mounts a new /dev/shm for this process and its children. Call it before any thread is started."""
    try:
        _enter_own_mounts()
        # As a slave it still gets the host's later mounts, such as automounted home folders.
        linux.mount("none", "/", linux.RECURSIVE | linux.SLAVE)
        linux.mount("tmpfs", "/dev/shm", linux.NOSUID | linux.NODEV, f"size={size},mode=1777")
        found = os.statvfs("/dev/shm")
        if not 0 <= found.f_blocks * found.f_frsize - size < procfs.PAGE:
            raise OSError(f"it reads {found.f_blocks * found.f_frsize} bytes, not {size}")
    except OSError as error:
        raise TachoError(f"cannot set --shm: a private mount failed ({error}). {REMEDY}") from None


def _enter_own_mounts() -> None:
    try:
        linux.unshare(linux.NEW_MOUNTS)
    except PermissionError:
        user, group = os.geteuid(), os.getegid()
        linux.unshare(linux.NEW_USERS | linux.NEW_MOUNTS)
        procfs.write("/proc/self/setgroups", "deny")
        procfs.write("/proc/self/uid_map", f"{user} {user} 1")
        procfs.write("/proc/self/gid_map", f"{group} {group} 1")
