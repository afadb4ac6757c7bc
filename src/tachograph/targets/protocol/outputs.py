"""Brings a job's outputs back from its target."""

from __future__ import annotations

import json
import os
import stat
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from tachograph.common.errors import TachoError
from tachograph.common.log import warn
from tachograph.common.units import counted, format_size
from tachograph.record import layout
from tachograph.record.home import own_folder
from tachograph.record.placement import Placement
from tachograph.record.run import StoredRun
from tachograph.targets.base import RemoteRequest
from tachograph.targets.protocol import transfer
from tachograph.targets.protocol.transfer import FileEntry
from tachograph.targets.protocol.wire import WireMessage


def fetch(call: Callable[[RemoteRequest], Iterator[WireMessage]], placement: Placement) -> None:
    """Fetches the outputs that differ.

    A file changed here during the run is kept, and the job's put beside it.
    """
    state, top = placement.state, Path(placement.state["source"])
    which = {"run": placement.run_id, "key": placement.key, "folder": state["folder"]}
    (reply,) = call({"verb": "outputs", **which, "outputs": state["outputs"]})
    there = {name: FileEntry(*entry) for name, entry in reply.fields["entries"].items()}
    missing: dict[str, str] = reply.fields.get("missing", {})  # a pod of release 0.1.0 does not say
    for output in state["outputs"]:
        if not any(transfer.is_under(name, [output]) for name in (*there, *missing)):
            warn(f"the job wrote no output {output!r} on {placement.target}")
    fetched = _fetched_into(top)
    launched = StoredRun.open(placement.run_folder).created_at * 1e9
    wanted = [name for name, entry in there.items() if FileEntry.at(top / name) != entry]
    wanted = [name for name in wanted if transfer.is_under(name, state["outputs"])]

    def destination(name: str) -> str:
        here = FileEntry.at(top / name)
        if not here or here.modified < launched or here.modified == fetched.get(name):
            return name
        warn(f"{name} was changed here meanwhile, so the job's is saved as {name}.{placement.run_id}")
        return f"{name}.{placement.run_id}"

    files = [there[name] for name in wanted if not stat.S_ISDIR(there[name].mode)]
    if files:
        size = format_size(sum(entry.size for entry in files))
        warn(f"bringing back {counted(len(files), 'file')}, {size}, into {top}")
    try:
        messages = call({"verb": "load", **which, "names": wanted})
        for name in transfer.receive(top, _as_asked(messages, wanted, there), destination):
            fetched[name] = there[name].modified
    finally:
        _ledger(top).parent.mkdir(0o700, exist_ok=True)
        still_here = {name: time for name, time in fetched.items() if os.path.lexists(top / name)}
        layout.write_json(str(_ledger(top)), still_here)
    if missing:
        name, reason = next(iter(missing.items()))
        more = f", nor could {len(missing) - 1:,} more" if len(missing) > 1 else ""
        raise TachoError(f"{name!a} could not be fetched, as {reason!s}{more}. The other outputs are here")
    if placement.is_complete:
        state["has_last_outputs"] = True
        placement.save()


def _ledger(top: Path) -> Path:
    """The file that dates what any run has brought into this folder, to tell it from the user's changes."""
    return Path(own_folder(), "fetched", f"{zlib.crc32(os.fsencode(top)):08x}.json")


def _fetched_into(top: Path) -> dict[str, int]:
    with suppress(FileNotFoundError, ValueError):
        return dict(json.loads(_ledger(top).read_bytes()))
    return {}


def _as_asked(
    messages: Iterator[WireMessage], wanted: list[str], there: dict[str, FileEntry]
) -> Iterator[WireMessage]:
    """Passes on the messages, and refuses any outside `outputs`, even by way of a link that was just sent."""
    names = set(wanted)
    links: set[Path] = set()
    for message in messages:
        name = message.fields.get("part") or message.fields["whole"]
        if name not in names or not links.isdisjoint(Path(name).parents):
            raise TachoError(f"refused {name!r}, which is not among the outputs")
        if "whole" in message.fields:
            there[name] = FileEntry(*message.fields["entry"])
            if stat.S_ISLNK(there[name].mode):
                links.add(Path(name))
        yield message
