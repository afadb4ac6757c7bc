"""Who is sending a run to a target just now. Until that is done, the run has no record to show for it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tachograph.record import layout, locks, machine
from tachograph.record.home import make_folder

_SUFFIX = ".launcher"


@contextmanager
def launching(run_folder: Path) -> Iterator[None]:
    path = run_folder / layout.TARGETS / f"{os.getpid()}@{machine.here().node}{_SUFFIX}"
    make_folder(path.parent)
    with open(locks.hold(str(path)), "ab"):
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def pids(run_folder: Path) -> list[int]:
    """The pids of the launchers on this machine."""
    paths, here = run_folder.glob(f"{layout.TARGETS}/*{_SUFFIX}"), machine.here().node
    launchers = (path.stem.partition("@") for path in paths if locks.is_held(path))
    return [int(pid) for pid, _, node in launchers if node == here]
