"""How many bytes a run's heap files may take together. native/folder.c holds them to it."""

from __future__ import annotations

import os

from tachograph.heap import layout

_SHARE_DIVISOR = 64  # of the job's memory, and of the free disk
_MAX_BYTES = 64 << 20
_LIMIT_BYTES = 8  # the first field of `struct budget`


def grant(folder: str, memory_limit: int | None) -> None:
    """Gives a new state folder its budget. Without one, nothing is sampled."""
    disk = os.statvfs(folder)
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    scarcest = min(memory_limit or machine, machine, disk.f_bavail * disk.f_frsize)
    limit = min(scarcest // _SHARE_DIVISOR, _MAX_BYTES)
    with open(os.path.join(folder, layout.BUDGET_NAME), "xb") as file:
        os.fchmod(file.fileno(), 0o600)  # whatever the umask
        # Every byte is written, since the samplers map it, and a hole could fail them on a full disk.
        file.write(limit.to_bytes(_LIMIT_BYTES, "little").ljust(layout.BUDGET_BYTES, b"\0"))


def of(folder: str) -> int | None:
    try:
        with open(os.path.join(folder, layout.BUDGET_NAME), "rb") as file:
            return int.from_bytes(file.read(_LIMIT_BYTES), "little")
    except OSError:
        return None
