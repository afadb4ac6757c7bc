"""Every run's row as a dict. Those of ended runs are kept in one file, so that they are judged only once."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tachograph.common.errors import TachoError
from tachograph.record import home, layout, store
from tachograph.record.run import StoredRun

if TYPE_CHECKING:
    from tachograph.dashboard.overview import RunRow

Row = dict[str, Any]  # the fields of `RunRow`


class RowCache:
    """It is one user's, on one machine, since another machine may know more of a run that was lost."""

    def __init__(self) -> None:
        self._kept: dict[str, Any] | None = None  # by the name of the run's folder: its stamps and its row

    def rows(
        self, judge: Callable[[StoredRun], RunRow], on_problem: Callable[[Exception], None]
    ) -> list[Row]:
        """Newest first."""
        before = self._read() if self._kept is None else self._kept
        kept, rows, closed = {}, [], 0
        for folder in store.folders():
            entry = before.get(folder.name)
            if entry and entry["stamps"] == _stamps(folder, entry["stamps"]):
                kept[folder.name] = entry
                rows.append(entry)
                continue
            try:
                if store.is_a_run(folder):
                    rows.append(entry := _entry(folder, judge))
                    if entry["stamps"]:
                        kept[folder.name] = entry
            except store.ClosedRun:
                closed += 1
            except (TachoError, OSError) as error:
                on_problem(error)
        if closed:
            on_problem(TachoError(f"{closed} in {home.runs_folder()} are closed to you"))
        if kept.keys() != before.keys() or any(entry is not before[name] for name, entry in kept.items()):
            self._write(kept)
        self._kept = kept
        created = store.creation_time()
        rows.sort(key=lambda it: created(it["row"]["started_at"], it["since_boot"]), reverse=True)
        return [entry["row"] for entry in rows]

    def _read(self) -> dict[str, Any]:
        with suppress(OSError, ValueError):
            edition, _, content = _path().read_bytes().partition(b"\n")
            if edition == _edition(content):
                return json.loads(content)  # type: ignore[no-any-return]
        return {}

    def _write(self, kept: dict[str, Any]) -> None:
        content = json.dumps(kept, separators=(",", ":")).encode()
        with suppress(OSError):
            if _path().parent.stat().st_uid == os.geteuid():  # root must leave no file in a user's store
                layout.write_atomically(str(_path()), _edition(content) + b"\n" + content)


def _entry(folder: Path, judge: Callable[[StoredRun], RunRow]) -> dict[str, Any]:
    run = StoredRun.open(folder)
    # Stamped before it is read, so that a change meanwhile is seen the next time.
    stamps = _stamps(folder, _watched(folder))
    row = judge(run)
    is_final = row.cause != "running" and not run.is_starting
    return {"stamps": is_final and stamps, "since_boot": run.created_since_boot, "row": asdict(row)}


def _watched(folder: Path) -> list[str]:
    """What changes whenever the run's row may."""
    patterns = f"*{layout.EVENTS_SUFFIX}", layout.SAMPLES
    recorders = list(folder.glob(f"{layout.RECORDERS}/*"))
    files = [file for recorder in recorders for pattern in patterns for file in recorder.glob(pattern)]
    return ["", layout.RECORDERS, *(str(it.relative_to(folder)) for it in recorders + files)]


def _stamps(folder: Path, names: Any) -> dict[str, int | None]:
    stamps: dict[str, int | None] = {}
    for name in names:
        try:
            found = os.stat(f"{folder}/{name}")
            stamps[name] = found.st_ctime_ns + found.st_size
        except OSError:
            stamps[name] = None
    return stamps


def _path() -> Path:
    return Path(home.own_folder(), f".rows-{zlib.crc32(os.fsencode(os.uname().nodename)):08x}")


def _edition(content: bytes) -> bytes:
    """Rows are dropped if they are damaged, if the store has moved, or if tacho was installed anew."""
    origin = f"{home.runs_folder()} {os.stat(__file__).st_mtime_ns}"
    return b"%08x" % zlib.crc32(content, zlib.crc32(os.fsencode(origin)))
