"""A process shows that it lives by holding a file's lock, which the kernel frees however it dies."""

from __future__ import annotations

import fcntl
import os
from contextlib import suppress

from tachograph.record import layout


def hold(path: str) -> int:
    """Takes the lock, which lasts while any copy of the returned descriptor is open."""
    fd = layout.open_private(path)
    with suppress(OSError):  # a file system without locks
        fcntl.flock(fd, fcntl.LOCK_EX)
    return fd


def is_held(path: os.PathLike[str]) -> bool | None:
    """Whether anyone holds it. None if there is no such file, or its file system has no locks."""
    try:
        with open(path, "rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        return None
    return False
