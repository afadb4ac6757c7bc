"""The working folder's way to the far machine, and the outputs' way back."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from tachograph.errors import TachoError
from tachograph.record.placement import Placement
from tachograph.record.run import Run
from tachograph.recorder.voice import say
from tachograph.targets import transfer
from tachograph.targets.ssh.connection import Connection
from tachograph.targets.transfer import Entry
from tachograph.targets.wire import Message
from tachograph.units import MIB, counted, format_size

_WORTH_TELLING = 20 * MIB


def send(
    connection: Connection, folder: str, top: Path, files: dict[str, os.stat_result], outputs: tuple[str, ...]
) -> None:
    entries = {name: Entry.of(status) for name, status in files.items()}
    request = {"verb": "compare", "folder": folder, "entries": entries, "outputs": outputs}
    (reply,) = connection.call(request)
    # A fresh checkout changes every file's time, and few files' bytes.
    differing: dict[str, str | None] = reply.fields["differing"]
    same = [name for name, there in differing.items() if there and there == transfer.checksum(top / name)]
    changed = sorted(differing.keys() & entries.keys() - set(same))
    if (size := sum(entries[name].size for name in changed)) > _WORTH_TELLING:
        say(f"sending {counted(len(changed), 'file')}, {format_size(size)}")
    if differing:
        request = {"verb": "store", "folder": folder, "same": {name: entries[name] for name in same}}
        list(connection.call(request, transfer.contents(top, changed)))


def fetch(connection: Connection, placement: Placement) -> None:
    """A file that was changed here during the run is kept, and the job's is put beside it."""
    state, top = placement.state, Path(placement.state["source"])
    (reply,) = connection.call({"verb": "outputs", "folder": state["folder"], "outputs": state["outputs"]})
    there = {name: Entry(*entry) for name, entry in reply.fields["entries"].items()}
    for output in state["outputs"]:
        if not any(transfer.is_under(name, [output]) for name in there):
            say(f"there is no output {output!r} on {placement.target}")
    fetched: dict[str, int] = state.setdefault("fetched", {})
    launched = Run.open(placement.run_folder).created_at * 1e9
    wanted = [name for name, entry in there.items() if Entry.at(top / name) != entry]
    wanted = [name for name in wanted if transfer.is_under(name, state["outputs"])]

    def destination(name: str) -> str:
        here = Entry.at(top / name)
        if not here or here.modified < launched or here.modified == fetched.get(name):
            return name
        say(f"{name} was changed here meanwhile, so the job's is saved as {name}.{placement.run_id}")
        return f"{name}.{placement.run_id}"

    files = [there[name] for name in wanted if not stat.S_ISDIR(there[name].mode)]
    if files:
        size = format_size(sum(entry.size for entry in files))
        say(f"bringing back {counted(len(files), 'file')}, {size}, into {top}")
    try:
        messages = connection.call({"verb": "load", "folder": state["folder"], "names": wanted})
        for name in transfer.receive(top, _as_asked(messages, wanted, there), destination):
            fetched[name] = there[name].modified
    finally:
        placement.save()


def _as_asked(messages: Iterator[Message], wanted: list[str], there: dict[str, Entry]) -> Iterator[Message]:
    """The far machine chooses nothing outside `outputs`, not even by way of a link that it has just sent."""
    names = set(wanted)
    links: set[Path] = set()
    for message in messages:
        name = message.fields.get("part") or message.fields["whole"]
        if name not in names or not links.isdisjoint(Path(name).parents):
            raise TachoError(f"refused {name!r}, which is not among the outputs")
        if "whole" in message.fields:
            there[name] = Entry(*message.fields["entry"])
            if stat.S_ISLNK(there[name].mode):
                links.add(Path(name))
        yield message
