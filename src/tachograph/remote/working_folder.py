"""The remote copy of a working folder, which receives the user's changes.

Jobs share it as they would the user's own, so what they change stays.
"""

from __future__ import annotations

import json
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from tachograph.record import layout
from tachograph.record.home import home_folder
from tachograph.targets.protocol import transfer
from tachograph.targets.protocol.transfer import FileEntry
from tachograph.targets.protocol.wire import WireMessage

_MAX_NAMES_SHOWN = 5


class _Sent(NamedTuple):
    offered: FileEntry  # the user's file, as last seen
    stored: FileEntry  # ours, as it was left
    checksum: str | None


class _Ledger:
    """What has been sent, and every output that a job has named."""

    def __init__(self, top: Path) -> None:
        self._path = top.with_name(f"{top.name}.json")
        content: dict[str, Any] = {"sent": {}, "outputs": []}
        with suppress(FileNotFoundError, ValueError):
            content = json.loads(self._path.read_bytes())
        self.sent = {
            name: _Sent(FileEntry(*it[0]), FileEntry(*it[1]), it[2]) for name, it in content["sent"].items()
        }
        self.outputs: list[str] = content["outputs"]

    def save(self) -> None:
        content = json.dumps({"sent": self.sent, "outputs": self.outputs})
        layout.write_atomically(str(self._path), content.encode())


def path_of(folder: str) -> Path:
    return Path(home_folder(), "work", folder)


def compare(folder: str, entries: dict[str, list[int]], outputs: list[str]) -> Iterator[WireMessage]:
    """Tells which of the user's files may have changed, each with a checksum that would show it has not."""
    top, offered = path_of(folder), {name: FileEntry(*entry) for name, entry in entries.items()}
    top.mkdir(parents=True, exist_ok=True)
    ledger = _Ledger(top)
    ledger.outputs = sorted({*outputs, *ledger.outputs})
    _delete_withdrawn(top, offered, ledger)
    differing: dict[str, str | None] = {}
    notes, altered = [], []
    for name, entry in offered.items():
        here, sent = FileEntry.at(top / name), ledger.sent.get(name)
        if here and stat.S_ISDIR(here.mode) != stat.S_ISDIR(entry.mode):
            aside = f"{name}.{os.urandom(3).hex()}"
            os.rename(top / name, top / aside)
            notes.append(f"{name} there was in the way, and is now {aside}")
            here = None
        if here is None:
            differing[name] = None
        elif here == entry:
            ledger.sent[name] = sent if sent and sent.stored == here else _Sent(entry, here, None)
        elif here.modified > entry.modified and transfer.is_under(name, ledger.outputs):
            continue  # a job's result, which may not have been fetched yet
        elif sent and sent.offered == entry:
            if here != sent.stored:
                altered.append(name)
        elif sent and sent.checksum and sent.offered[:2] == entry[:2]:
            differing[name] = sent.checksum
        else:
            is_alike = here[:2] == entry[:2] and stat.S_ISREG(entry.mode)
            differing[name] = transfer.checksum(top / name) if is_alike else None
    if altered:
        notes.append(
            f"kept as changed there, until you change it here: {', '.join(altered[:_MAX_NAMES_SHOWN])}"
        )
    ledger.save()
    yield WireMessage({"differing": differing, "notes": notes})


def _delete_withdrawn(top: Path, offered: dict[str, FileEntry], ledger: _Ledger) -> None:
    """Deletes the files that the user no longer has, if they are still as they were sent."""
    for name, sent in sorted(ledger.sent.items(), reverse=True):
        if name not in offered or stat.S_IFMT(offered[name].mode) != stat.S_IFMT(sent.stored.mode):
            del ledger.sent[name]
            if FileEntry.at(top / name) == sent.stored and not transfer.is_under(name, ledger.outputs):
                with suppress(OSError):  # a folder in which a job has left files
                    (os.rmdir if stat.S_ISDIR(sent.stored.mode) else os.unlink)(top / name)


def store(
    folder: str, same: dict[str, tuple[list[int], str]], upload: Iterator[WireMessage]
) -> Iterator[WireMessage]:
    """Receives the changed files. `same` has those whose checksums matched."""
    top = path_of(folder)
    news = {}
    try:
        for name in transfer.receive(top, upload):
            here = FileEntry.of((top / name).lstat())
            news[name] = _Sent(here, here, transfer.checksum(top / name) if stat.S_ISREG(here.mode) else None)
    finally:
        ledger = _Ledger(top)
        for name, (entry, checksum) in same.items():
            sent = ledger.sent.get(name)
            if stored := sent.stored if sent and sent.checksum == checksum else FileEntry.at(top / name):
                news[name] = _Sent(FileEntry(*entry), stored, checksum)
        ledger.sent |= news
        ledger.save()
    yield from ()
