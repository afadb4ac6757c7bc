"""Finds runs under $TACHO_HOME."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable
from pathlib import Path

from tachograph.errors import TachoError
from tachograph.record import layout, machine
from tachograph.record.home import runs_folder
from tachograph.record.run import Run


def all_runs(on_unreadable: Callable[[Exception], None] = lambda error: None) -> list[Run]:
    """Oldest first."""
    runs = []
    for manifest in Path(runs_folder()).glob(f"*/{layout.MANIFEST}"):
        try:
            runs.append(Run.open(manifest.parent))
        except (TachoError, OSError) as error:
            on_unreadable(error)
    return sorted(runs, key=_creation_time())


def _creation_time() -> Callable[[Run], float]:
    """By the clock as it is now, in case it has been set since a run of this boot."""
    this_boot = machine.here().boot_id
    booted_at = time.time() - machine.uptime() if this_boot else 0

    def of(run: Run) -> float:
        boot, uptime = run.created_since_boot or ("", 0)
        return booted_at + uptime if boot == this_boot else run.created_at

    return of


def find(reference: str | None) -> Run:
    """A run by id, name or folder. Of several with one name, and with no reference, the latest."""
    if reference and "/" not in reference and Path(runs_folder(), reference, layout.MANIFEST).is_file():
        return Run.open(Path(runs_folder(), reference))
    matching = [run for run in all_runs() if reference in (None, run.name)]
    if matching:
        return matching[-1]
    if reference is None:
        raise TachoError(f"there are no runs in {runs_folder()}: start one with `tacho run -- COMMAND`")
    if reference and Path(reference, layout.MANIFEST).is_file():
        return Run.open(Path(reference))
    raise TachoError(f"no run has the id, name or folder {reference!r}: `tacho ls` lists the runs")


def remove(run: Run) -> None:
    """Only what tacho wrote is deleted from a run's folder."""
    for name in (layout.RECORDERS, layout.TARGETS, layout.CAPTURES, layout.INDEX):
        if (run.folder / name).exists():
            shutil.rmtree(run.folder / name)
    (run.folder / layout.MANIFEST).unlink()
    if not any(run.folder.iterdir()):
        run.folder.resolve().rmdir()
