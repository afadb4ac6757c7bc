"""The little that the heap's readers need from /proc."""

from __future__ import annotations

import os

PAGE = os.sysconf("SC_PAGE_SIZE")
_EXITING = 4  # PF_EXITING
_SIGKILL_BIT = 1 << 8


def read(pid: int, name: str) -> bytes:
    """Empty if the process is gone or hidden."""
    try:
        fd = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)
        try:
            return os.read(fd, 16384)
        finally:
            os.close(fd)
    except OSError:
        return b""


def start_time(pid: int) -> int | None:
    """In clock ticks after boot; None unless the process is running."""
    fields = read(pid, "stat").rpartition(b")")[2].split()
    return int(fields[19]) if len(fields) > 19 and not int(fields[6]) & _EXITING else None


def resident(pid: int) -> int:
    fields = read(pid, "statm").split()
    return int(fields[1]) * PAGE if fields else 0


def settled_anonymous(pid: int) -> int | None:
    """Resident anonymous and shared memory; None for a dying process, whose pages are being taken away."""
    status = read(pid, "status")

    def field(name: bytes) -> bytes:
        return status.partition(b"\n" + name + b":")[2][:32].split()[0]

    try:
        killed = (int(field(b"SigPnd"), 16) | int(field(b"ShdPnd"), 16)) & _SIGKILL_BIT
        return None if killed else (int(field(b"RssAnon")) + int(field(b"RssShmem"))) * 1024
    except (IndexError, ValueError):
        return None


def has_mapped(pid: int, started: int, address: int, size: int, name: str) -> bool:
    """Whether the process is running, and still has that file at that address."""
    if start_time(pid) != started:
        return False
    try:
        return name in os.readlink(f"/proc/{pid}/map_files/{address:x}-{address + -(-size // PAGE) * PAGE:x}")
    except OSError as error:
        return isinstance(error, PermissionError)
