"""What the heap's readers ask about a process. One that is dying counts as gone: its pages are leaving."""

from __future__ import annotations

import os
import re

from tachograph.system import procfs

_PENDING_SIGNALS = re.compile(rb"\nS(?:ig|hd)Pnd:\t(\w+)")
_SIGKILL_BIT = 1 << 8


def start_time(pid: int) -> int | None:
    """In clock ticks after boot."""
    stat = procfs.stat_of(pid)
    return stat.start_ticks if stat and not stat.is_exiting else None


def resident(pid: int) -> int:
    fields = procfs.of_process(pid, "statm").split()
    return int(fields[1]) * procfs.PAGE if fields else 0


def settled_anonymous(pid: int) -> int | None:
    """Resident anonymous and shared memory."""
    status = procfs.of_process(pid, "status")
    private, shared = procfs.field(status, b"RssAnon:", 1024), procfs.field(status, b"RssShmem:", 1024)
    killed = any(int(mask, 16) & _SIGKILL_BIT for mask in _PENDING_SIGNALS.findall(status))
    return None if killed or private is None or shared is None else private + shared


def has_mapped(pid: int, started: int, address: int, size: int, name: str) -> bool:
    """Whether the process is running, and still has that file at that address."""
    if start_time(pid) != started:
        return False
    end = address + size + -size % procfs.PAGE
    try:
        return name in os.readlink(f"/proc/{pid}/map_files/{address:x}-{end:x}")
    except OSError as error:
        return isinstance(error, PermissionError)
