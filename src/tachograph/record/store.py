"""Finds runs under $TACHO_HOME."""

from __future__ import annotations

import os
import re
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tachograph.common.errors import TachoError
from tachograph.record import layout, machine
from tachograph.record.home import is_foreign, runs_folder
from tachograph.record.run import StoredRun

_SLURM_ID = re.compile(r"\d+(_\d+)?(\.(\d+|batch))?")


class ClosedRun(TachoError):
    """Another user's run, which its owner has not opened to the reader."""


def all_runs(on_unreadable: Callable[[Exception], None] = lambda error: None) -> list[StoredRun]:
    """Every run that can be opened, oldest first."""
    return _opened(lambda _, error: on_unreadable(error))


def _opened(on_unreadable: Callable[[Path, Exception], None]) -> list[StoredRun]:
    runs = []
    for folder in folders():
        try:
            if is_a_run(folder):
                runs.append(StoredRun.open(folder))
        except (TachoError, OSError) as error:
            on_unreadable(folder, error)
    created = creation_time()
    return sorted(runs, key=lambda run: created(run.created_at, run.created_since_boot))


def folders() -> list[Path]:
    try:
        return [it for it in Path(runs_folder()).iterdir() if not it.name.startswith(".")]
    except FileNotFoundError:
        return []
    except OSError as error:
        raise TachoError(
            f"cannot read {runs_folder()} ({error.strerror}): set TACHO_HOME to a folder of your own"
        ) from None


def is_a_run(folder: Path) -> bool:
    try:
        (folder / layout.MANIFEST).stat()
    except PermissionError:
        raise ClosedRun(f"{folder} is closed to you: run this as its owner, or ask for a report") from None
    except (OSError, ValueError):
        return False
    return True


def creation_time() -> Callable[[float, tuple[str, float] | None], float]:
    """Gives a run's creation time by the clock as it is now, in case that was set since, on this boot."""
    this_boot = machine.here().boot_id
    booted_at = time.time() - machine.uptime() if this_boot else 0

    def of(created_at: float, since_boot: tuple[str, float] | None) -> float:
        boot, uptime = since_boot or ("", 0)
        return booted_at + uptime if boot == this_boot else created_at

    return of


def with_id(text: str) -> StoredRun | None:
    folder = Path(runs_folder(), text)
    is_a_name = bool(text) and "/" not in text and not text.startswith(".")
    return (
        StoredRun.open(folder)
        if is_a_name and os.path.exists(f"{folder.parent}/.") and is_a_run(folder)
        else None
    )


def _own_or_any(runs: list[StoredRun]) -> list[StoredRun]:
    return [run for run in runs if not run.is_foreign] or runs


def find(reference: str | None) -> StoredRun:
    """A run by id, name, folder or Slurm job. Of several that match, and with no reference, the latest."""
    if reference is None:
        return _latest()
    if run := with_id(reference):
        return run
    if "/" not in reference and (matching := [run for run in all_runs() if run.name == reference]):
        return _own_or_any(matching)[-1]
    if reference and is_a_run(Path(reference)):
        return StoredRun.open(Path(reference))
    if _SLURM_ID.fullmatch(reference):
        for run in reversed(all_runs()):
            with suppress(TachoError, OSError):  # a damaged run must not hide the others
                if any(it.slurm and it.slurm.answers_to(reference) for it in run.recordings()):
                    return run
        raise TachoError(f"no run has the id, name or Slurm job {reference!r}: `tacho ls` lists the runs")
    raise TachoError(f"no run has the id, name or folder {reference!r}: `tacho ls` lists the runs")


def _latest() -> StoredRun:
    unreadable: dict[Path, Exception] = {}
    runs = _own_or_any(_opened(unreadable.__setitem__))
    for folder, error in unreadable.items():
        with suppress(OSError):  # it is being removed, or is another user's
            if is_foreign(folder):
                continue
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
    for name in (
        layout.RECORDERS,
        layout.TARGETS,
        layout.CAPTURES,
        layout.INDEX,
        layout.TASKS,
        layout.REPORTED,
    ):
        if (run.folder / name).exists():
            shutil.rmtree(run.folder / name)
    for name in (layout.ATTEMPT, layout.PROVENANCE, layout.HOOK_LOG):
        (run.folder / name).unlink(missing_ok=True)
    (run.folder / layout.MANIFEST).unlink()
    if not any(run.folder.iterdir()):
        run.folder.resolve().rmdir()
