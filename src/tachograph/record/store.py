"""Finds runs under $TACHO_HOME."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tachograph.common.errors import TachoError
from tachograph.record import layout, machine
from tachograph.record.home import runs_folder
from tachograph.record.run import StoredRun


def all_runs(on_unreadable: Callable[[Exception], None] = lambda error: None) -> list[StoredRun]:
    """Every run that can be opened, oldest first."""
    return _opened(lambda _, error: on_unreadable(error))


def _opened(on_unreadable: Callable[[Path, Exception], None]) -> list[StoredRun]:
    runs = []
    for folder in _folders():
        try:
            if _is_a_run(folder):
                runs.append(StoredRun.open(folder))
        except (TachoError, OSError) as error:
            on_unreadable(folder, error)
    return sorted(runs, key=_creation_time())


def _folders() -> list[Path]:
    try:
        return list(Path(runs_folder()).iterdir())
    except FileNotFoundError:
        return []
    except OSError as error:
        raise TachoError(
            f"cannot read {runs_folder()} ({error.strerror}): set TACHO_HOME to a folder of your own"
        ) from None


def _is_a_run(folder: Path) -> bool:
    try:
        (folder / layout.MANIFEST).stat()
    except PermissionError:
        raise TachoError(f"{folder} is closed to you: run this as its owner, or ask for a report") from None
    except (OSError, ValueError):
        return False
    return True


def _creation_time() -> Callable[[StoredRun], float]:
    """Gives a run's creation time by the clock as it is now, in case that was set since, on this boot."""
    this_boot = machine.here().boot_id
    booted_at = time.time() - machine.uptime() if this_boot else 0

    def of(run: StoredRun) -> float:
        boot, uptime = run.created_since_boot or ("", 0)
        return booted_at + uptime if boot == this_boot else run.created_at

    return of


def find(reference: str | None) -> StoredRun:
    """A run by id, name or folder. Of several with one name, and with no reference, the latest."""
    if reference is None:
        return _latest()
    for folder in _folders() if "/" not in reference else ():
        if folder.name == reference and _is_a_run(folder):
            return StoredRun.open(folder)
    if "/" not in reference and (matching := [run for run in all_runs() if run.name == reference]):
        return matching[-1]
    if reference and _is_a_run(Path(reference)):
        return StoredRun.open(Path(reference))
    raise TachoError(f"no run has the id, name or folder {reference!r}: `tacho ls` lists the runs")


def _latest() -> StoredRun:
    unreadable: dict[Path, Exception] = {}
    runs = _opened(unreadable.__setitem__)
    for folder, error in unreadable.items():
        with suppress(OSError):  # it is being removed, or is another user's
            if not runs or _oldest_change(folder) >= _oldest_change(runs[-1].folder):
                raise TachoError(f"{error}. It may be the latest run: to see another, name it")
    if not runs:
        raise TachoError(f"there are no runs in {runs_folder()}: start one with `tacho run -- COMMAND`")
    return runs[-1]


def _oldest_change(run_folder: Path) -> float:
    """About when a run was made, for one whose manifest cannot tell."""
    return min(path.lstat().st_mtime for path in (run_folder, *run_folder.iterdir()))


def remove(run: StoredRun) -> None:
    """Deletes a run. Anything in its folder that tacho did not write stays."""
    for name in (layout.RECORDERS, layout.TARGETS, layout.CAPTURES, layout.INDEX):
        if (run.folder / name).exists():
            shutil.rmtree(run.folder / name)
    (run.folder / layout.MANIFEST).unlink()
    if not any(run.folder.iterdir()):
        run.folder.resolve().rmdir()
