"""A folder in which one run after another has its files. What their jobs write in it stays."""

from __future__ import annotations

import os
import re
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tachograph.record.home import own_folder
from tachograph.remote.folders import files
from tachograph.remote.launch import Launch, launches_from
from tachograph.targets.protocol import transfer
from tachograph.targets.protocol.transfer import FileEntry
from tachograph.targets.protocol.workdir import WORK_IN_CONTAINER


class SentFile(NamedTuple):
    """One of the user's files, links or folders."""

    entry: FileEntry
    content: str | None  # a file's checksum, or a link's target. None leaves in place what a job wrote.


def path_of(name: str) -> Path:
    return Path(own_folder(), "work", name)


def paths_seen(name: str) -> list[str]:
    """The paths under which a job may know the folder."""
    return [str(path_of(name)), os.path.realpath(path_of(name)), WORK_IN_CONTAINER]


def side_folders(name: str) -> list[WorkingFolder]:
    """The folders that runs got while the lasting one was in use: NAME.2, NAME.3 and so on."""
    found = (re.fullmatch(rf"{re.escape(name)}\.(\d+)", it.name) for it in path_of("").glob("*"))
    return [WorkingFolder(f"{name}.{number}") for number in sorted(int(it[1]) for it in found if it)]


class WorkingFolder:
    """A folder, and its ledger: who has it, and which of its files no job wrote."""

    def __init__(self, name: str) -> None:
        self.name, self.path = name, path_of(name)
        self.ledger_path = path_of(f"{name}.json")
        ledger = files.read_json(self.ledger_path) or {}
        # Release 0.1.0 reads and writes `sent` and `outputs` too, and has the user's entry first.
        self.sent = {name: SentFile(FileEntry(*it[1]), it[2]) for name, it in ledger.get("sent", {}).items()}
        self.outputs: list[str] = ledger.get("outputs", [])  # every one that a job has named
        self.borrowed = {name: FileEntry(*it) for name, it in ledger.get("borrowed", {}).items()}
        self._users: list[str] | None = ledger.get("users") if ledger else []

    def users(self) -> list[Launch]:
        """The launches that had it last, and whose outputs are still only here."""
        if self._users is None:  # under release 0.1.0, all shared it
            self._users = [launch.name for launch in launches_from(self.name)]
        return [it for it in map(Launch.named, self._users) if folder_of(it) == self.name]

    def set_users(self, launches: list[Launch]) -> None:
        self._users = [launch.name for launch in launches]

    def is_written_by_a_job(self, name: str, entry: FileEntry) -> bool:
        return name not in self.sent or self.sent[name].entry != entry

    def has_result(self, name: str, offered: FileEntry, outputs: list[str]) -> bool:
        """Whether a job has left an output here that is as new as the user's file of that name."""
        here = FileEntry.at(self.path / name) if transfer.is_under(name, outputs) else None
        if not here or stat.S_ISDIR(here.mode) or stat.S_ISDIR(offered.mode):
            return False
        return self.is_written_by_a_job(name, here) and here.modified >= offered.modified

    def withdraw(self, names: set[str]) -> None:
        """Deletes files that were sent, if they are still as they were."""
        for name in sorted(names, reverse=True):
            entry, path = self.sent.pop(name).entry, self.path / name
            if FileEntry.at(path) == entry:
                self.drop_bytecode(name)
                with suppress(OSError):  # a folder in which a job has left files
                    (os.rmdir if stat.S_ISDIR(entry.mode) else os.unlink)(path)

    def drop_bytecode(self, name: str) -> None:
        """Python would take it for that of another file with the same size, from the same second."""
        if name.endswith(".py"):
            path = self.path / name
            with suppress(OSError):
                for compiled in list(path.with_name(files.BYTECODE).iterdir()):
                    if compiled.name.startswith(f"{path.stem}."):
                        compiled.unlink()
                path.with_name(files.BYTECODE).rmdir()

    def save(self) -> None:
        sent = {name: (it.entry, it.entry, it.content) for name, it in self.sent.items()}
        ledger = {"sent": sent, "outputs": self.outputs, "borrowed": self.borrowed, "users": self._users}
        files.write_json(self.ledger_path, ledger)

    def delete(self) -> None:
        files.remove_tree(self.path)
        if not self.path.exists():
            self.ledger_path.unlink(missing_ok=True)


def folder_of(launch: Launch) -> str | None:
    """The folder that a launch was given. None while it waits for one."""
    start = files.read_json(launch.path("start"))
    return start["folder"] if start else launch.origin().folder  # release 0.1.0 has no such file
