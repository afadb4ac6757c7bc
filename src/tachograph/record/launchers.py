"""Who is sending a run to a target just now. Until that is done, the run has no record to show for it."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tachograph.record import layout, machine

_SUFFIX = ".launcher"


@contextmanager
def launching(run_folder: Path) -> Iterator[None]:
    path = run_folder / layout.TARGETS / f"{os.getpid()}@{machine.here().node}{_SUFFIX}"
    path.parent.mkdir(0o700, exist_ok=True)
    with open(layout.open_private(str(path)), "ab") as lock:
        with suppress(OSError):  # a file system without locks
            fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def pids(run_folder: Path) -> list[int]:
    """Of those on this machine."""
    found = []
    for path in run_folder.glob(f"{layout.TARGETS}/*{_SUFFIX}"):
        pid, _, node = path.stem.partition("@")
        try:
            with path.open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            found += [int(pid)] * (node == machine.here().node)
        except OSError:
            continue
    return found
