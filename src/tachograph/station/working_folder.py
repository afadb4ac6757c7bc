"""The far end of a working folder."""

from __future__ import annotations

import json
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from tachograph.record import layout
from tachograph.record.home import home_folder
from tachograph.targets import transfer
from tachograph.targets.transfer import Entry
from tachograph.targets.wire import Message


def path_of(folder: str) -> Path:
    return Path(home_folder(), "work", folder)


def compare(folder: str, entries: dict[str, list[int]], outputs: list[str]) -> Iterator[Message]:
    """Tells which files differ, with a checksum where the bytes may still be the same."""
    top, offered = path_of(folder), {name: Entry(*entry) for name, entry in entries.items()}
    top.mkdir(parents=True, exist_ok=True)
    all_outputs = _delete_withdrawn(top, offered, outputs)
    differing = {}
    for name, entry in offered.items():
        here = Entry.at(top / name)
        # What a job wrote here may not have been fetched yet.
        if here == entry or (
            here and here.modified > entry.modified and transfer.is_under(name, all_outputs)
        ):
            continue
        is_alike = here and here[:2] == entry[:2] and stat.S_ISREG(entry.mode)
        differing[name] = transfer.checksum(top / name) if is_alike else None
    yield Message({"differing": differing})


def _delete_withdrawn(top: Path, offered: dict[str, Entry], outputs: list[str]) -> list[str]:
    """Only what was sent before and is still as it was sent. Returns every output ever named."""
    ledger = top.with_name(f"{top.name}.json")
    earlier: dict[str, Any] = {"entries": {}, "outputs": []}
    with suppress(FileNotFoundError, ValueError):
        earlier = json.loads(ledger.read_bytes())
    outputs = sorted({*outputs, *earlier["outputs"]})
    for name, entry in sorted(earlier["entries"].items(), reverse=True):
        sent = Entry(*entry)
        is_withdrawn = name not in offered or stat.S_IFMT(offered[name].mode) != stat.S_IFMT(sent.mode)
        if is_withdrawn and Entry.at(top / name) == sent and not transfer.is_under(name, outputs):
            with suppress(OSError):  # a folder in which a job has left files
                (os.rmdir if stat.S_ISDIR(sent.mode) else os.unlink)(top / name)
    layout.write_json(str(ledger), {"entries": offered, "outputs": outputs})
    return outputs


def store(folder: str, same: dict[str, list[int]], upload: Iterator[Message]) -> Iterator[Message]:
    for name, entry in same.items():
        os.utime(path_of(folder) / name, ns=(Entry(*entry).modified,) * 2)
    list(transfer.receive(path_of(folder), upload))
    yield from ()


def list_outputs(folder: str, outputs: list[str]) -> Iterator[Message]:
    top = path_of(folder)
    matches = [path for output in outputs for path in ([top] if output == "." else top.glob(output))]
    # A match that is a link to a folder is followed, as results are often kept on a larger disk.
    found = {path: Entry(stat.S_IFDIR, 0, 0) if path.is_dir() else Entry.at(path) for path in matches}
    for match in matches:
        for parent, inner, names in os.walk(match):
            found |= {Path(parent, name): Entry.at(Path(parent, name)) for name in inner + names}
    entries = {
        str(path.relative_to(top)): entry
        for path, entry in sorted(found.items())
        if path != top and entry and stat.S_IFMT(entry.mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
        if not (path in matches and path.is_dir() and path.is_symlink())
    }
    yield Message({"entries": entries})


def load(folder: str, names: list[str]) -> Iterator[Message]:
    return transfer.contents(path_of(folder), names)
