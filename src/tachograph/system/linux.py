"""Linux calls that the standard library lacks, always or when built for an old glibc, as conda's is."""

from __future__ import annotations

import ctypes
import fcntl
import os
import resource
import select
import struct
from collections.abc import Iterable
from contextlib import suppress

from tachograph.system import procfs

NEW_MOUNTS, NEW_USERS = 0x20000, 0x10000000
NOSUID, NODEV, RECURSIVE, SLAVE = 2, 4, 0x4000, 0x80000

_SET_CHILD_SUBREAPER = 36
_MEMFD_CREATE = {"x86_64": 319, "aarch64": 279, "ppc64le": 360, "riscv64": 279, "s390x": 350}
_PIDFD_OPEN = 434
_SET_PIPE_SIZE = 1031  # F_SETPIPE_SZ, which Python 3.9 lacks
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 0xC040FF0B, 8

_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def adopt_orphans() -> None:
    """Makes this process the parent of its orphaned descendants."""
    _checked(_libc.prctl(_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))))


def unshare(flags: int) -> None:
    _checked(_libc.unshare(flags))


def mount(kind: str, target: str, flags: int, options: str = "") -> None:
    name = kind.encode()
    _checked(_libc.mount(name, os.fsencode(target), name, ctypes.c_ulong(flags), options.encode()))


def eventfd() -> int:
    return _checked(_libc.eventfd(0, os.O_CLOEXEC | os.O_NONBLOCK))


def signal_fd(numbers: Iterable[int]) -> int:
    """A descriptor that is readable while one of these blocked signals is pending."""
    mask = struct.pack("Q120x", sum(1 << number - 1 for number in numbers))
    return _checked(_libc.signalfd(-1, mask, os.O_CLOEXEC))


def readable(fds: Iterable[int], seconds: float | None = None) -> set[int]:
    """Waits until some are readable or closed. Unlike `select`, it takes descriptors above 1,023."""
    waiting = select.poll()
    for fd in fds:
        waiting.register(fd, select.POLLIN)
    return {fd for fd, _ in waiting.poll(None if seconds is None else max(0.0, seconds) * 1000)}


def memory_file(content: bytes) -> int:
    """A descriptor from which to read this content. It survives exec."""
    if 0 <= resource.getrlimit(resource.RLIMIT_FSIZE)[0] < len(content):  # which holds for memory files too
        fd, sink = os.pipe()
        fcntl.fcntl(sink, _SET_PIPE_SIZE, len(content))
        os.set_inheritable(fd, True)
        with open(sink, "wb") as pipe:
            pipe.write(content)
        return fd
    fd = _checked(_libc.syscall(_MEMFD_CREATE[os.uname().machine], b"plan", 0))
    with open(fd, "wb", closefd=False) as file:
        file.write(content)
        file.seek(0)
    return fd


def open_pidfd(pid: int) -> int | None:
    """A descriptor that refers to the process. None if it is gone, and before Linux 5.3."""
    fd: int = _libc.syscall(_PIDFD_OPEN, pid, 0)
    return fd if fd >= 0 else None


def exit_status(pid: int, pidfd: int | None, start_ticks: int | None = None) -> int | None:
    """How a process that is not our child ended: its exit code, or minus the signal.

    Once its parent has reaped it, only Linux 6.15+ remembers. `start_ticks` tells it from a later process
    with the same pid.
    """
    zombie = procfs.stat_of(pid)
    is_ours = zombie and start_ticks in (None, zombie.start_ticks)
    if zombie and is_ours and zombie.has_ended and zombie.wait_status is not None:
        return os.waitstatus_to_exitcode(zombie.wait_status)
    if pidfd is not None:
        with suppress(OSError):
            info = fcntl.ioctl(pidfd, _PIDFD_GET_INFO, struct.pack("Q56x", _PIDFD_INFO_EXIT))
            answered, status = struct.unpack("Q52xi", info)
            if answered & _PIDFD_INFO_EXIT:
                return os.waitstatus_to_exitcode(status)
    return None


def check_loadable(library: str) -> None:
    """Raises OSError if the loader cannot find it."""
    ctypes.CDLL(library)


def set_title(title: str) -> None:
    """Name this process in `ps`, so that `pkill python` or `pkill -f train.py` is not aimed at it."""
    with suppress(OSError):
        procfs.write("/proc/self/comm", title.split()[0])
        start, end = map(int, procfs.read("/proc/self/stat").rpartition(b") ")[2].split()[45:47])
        if 0 < start < end:
            ctypes.memmove(
                start, os.fsencode(title)[: end - start - 1].ljust(end - start, b"\0"), end - start
            )


def leave_the_session(title: str, *kept: int) -> None:
    """Starts a new session under this title. Only stderr and `kept` stay open.

    The process is then out of reach of Ctrl-Z, and of a kill aimed at the job's group.
    """
    os.setsid()
    set_title(title)
    close_all_except(2, *kept)
    for _ in range(2):  # or a driver's chatter on stdout would land in one of our files
        os.open(os.devnull, os.O_RDWR)


def replace_with_null(*fds: int) -> None:
    """Lets go of these descriptors, and keeps their numbers from being reused."""
    null = os.open(os.devnull, os.O_RDWR)
    for fd in fds:
        os.dup2(null, fd)
    os.close(null)


def close_all_except(*kept: int) -> None:
    for fd in map(int, os.listdir("/proc/self/fd")):
        if fd not in kept:
            with suppress(OSError):  # the listing's own descriptor
                os.close(fd)
