"""Deletes what the user's next launch would send again. What only a job has written is never deleted."""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tachograph.common.errors import TachoError
from tachograph.common.units import DAY
from tachograph.remote.folders import checkout, files, merging, outputs, working_folder
from tachograph.remote.folders.submission import SentFiles
from tachograph.remote.folders.working_folder import SentFile, WorkingFolder
from tachograph.remote.launch import launches_from
from tachograph.targets.protocol.transfer import FileEntry
from tachograph.targets.protocol.wire import WireMessage

_IDLE_SECONDS = 30 * DAY


def after_launch(folder: str) -> None:
    """Deletes old versions that no run waits for, and prunes every folder that has long been idle."""
    with suppress(TachoError, OSError):
        SentFiles(folder).delete_unneeded()
    for ledger in working_folder.path_of("").glob("*.json"):
        with suppress(TachoError, OSError):
            is_of_side_folder = ledger.stem.rpartition(".")[2].isdigit()
            if not is_of_side_folder and time.time() - ledger.stat().st_mtime > _IDLE_SECONDS:
                _prune(ledger.stem, {})


def after_removal(folder: str, entries: dict[str, list[int]]) -> Iterator[WireMessage]:
    """Prunes a folder whose last run is gone, and tells what is left. The user has the `entries`."""
    if not launches_from(folder) and _prune(folder, {name: FileEntry(*it) for name, it in entries.items()}):
        top = working_folder.path_of(folder)
        if top.exists():
            yield WireMessage({"path": str(top), "size": sum(entry.size for _, entry in files.walk(top))})


def _prune(name: str, users_own: dict[str, FileEntry]) -> bool:
    """Returns False if a run is using the folder, or waits to."""
    sent = SentFiles(name)
    with files.locked(name), files.locked(sent.lock):
        folder, sides = WorkingFolder(name), working_folder.side_folders(name)
        if sent.waiting() or not all(map(checkout.is_free, [folder, *sides])):
            return False
        files.remove_tree(sent.path)
        if sides:
            outputs.save(folder, lambda _: None)
        for side in sides:
            merging.absorb(folder, side, lambda _: None)
        folder.sent |= {name: SentFile(entry, None) for name, entry in users_own.items()}
        for parent, inner, _ in os.walk(folder.path):
            if files.BYTECODE in inner:
                files.remove_tree(Path(parent, files.BYTECODE))
        folder.withdraw(set(folder.sent))
        if any(not stat.S_ISDIR(entry.mode) for _, entry in files.walk(folder.path)):
            folder.save()
        else:
            folder.delete()
    return True
