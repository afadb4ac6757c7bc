"""A copy of a record that is kept on a target. Its files only grow, so each is copied on from its size."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from tachograph.common.errors import TachoError
from tachograph.record import layout
from tachograph.record.home import make_folder
from tachograph.record.placement import Placement
from tachograph.targets.protocol.wire import CHUNK_BYTES, WireMessage

_NAME = re.compile(r"\w+/\w[\w.]*")  # a recorder's folder, and a file in it
_NOT_COPIED = (layout.ALIVE, layout.RESERVE, layout.MIRROR)


def sizes(run_folder: Path) -> dict[str, int]:
    found = {}
    for path in run_folder.glob(f"{layout.RECORDERS}/*/*"):
        is_draft = ".json." in path.name
        with suppress(FileNotFoundError):
            if path.name not in _NOT_COPIED and not is_draft and path.is_file():
                found[f"{path.parent.name}/{path.name}"] = path.stat().st_size
    return found


def changes(run_folder: Path, running: dict[str, bool], known: dict[str, int]) -> Iterator[WireMessage]:
    """What a copy with the `known` sizes lacks. `running`, by recorder, must have been found out first.

    Events are measured before the rest and sent after it, so that no copy has an ending without all
    that came before.
    """
    events = {name: size for name, size in sizes(run_folder).items() if name.endswith(layout.EVENTS_SUFFIX)}
    present = {
        name: size for name, size in sizes(run_folder).items() if not name.endswith(layout.EVENTS_SUFFIX)
    }
    for recorder in running:
        if f"{recorder}/{layout.METADATA}" not in known:
            yield WireMessage({"recorder": recorder, "is_running": True})
    for name, size in [*sorted(present.items()), *events.items()]:
        if name.partition("/")[0] in running and (name not in known or size > known[name]):
            yield from _pieces(run_folder / layout.RECORDERS / name, name, known.get(name, 0), size)
    for name in known.keys() - present.keys():
        recorder, _, file = name.partition("/")
        if recorder in running and file.startswith((layout.OUTPUT_PREFIX, layout.STACK_SAMPLES_PREFIX)):
            yield WireMessage({"dropped": name})
    for recorder, is_running in running.items():
        yield WireMessage({"recorder": recorder, "is_running": is_running})


def _pieces(path: Path, name: str, start: int, end: int) -> Iterator[WireMessage]:
    # A segment of output may have been dropped since it was listed.
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(start)
        step = end if name.endswith(".json") else CHUNK_BYTES
        for offset in range(start, end or 1, step or 1):
            yield WireMessage({"file": name, "offset": offset}, file.read(min(step, end - offset)))


def apply(placement: Placement, messages: Iterable[WireMessage]) -> None:
    """Writes `changes` into the copy. Another process may do so too, as both write the same bytes."""
    recorders = placement.run_folder / layout.RECORDERS
    for fields, data in messages:
        name = fields.get("file") or fields.get("dropped") or f"{fields['recorder']}/{layout.MIRROR}"
        if not _NAME.fullmatch(name):
            raise TachoError(f"{placement.target} sent a file named {name!r}, which no record has")
        path = recorders / name
        make_folder(path.parent)
        if "recorder" in fields:
            layout.write_json(str(path), {"target": placement.target, "is_running": fields["is_running"]})
        elif "dropped" in fields:
            path.unlink(missing_ok=True)
        elif name.endswith(".json"):
            layout.write_atomically(str(path), data)
        else:
            _write_at(path, fields["offset"], data)


def _write_at(path: Path, offset: int, data: bytes) -> None:
    with open(layout.open_private(str(path), appends=False), "wb") as file:
        if file.seek(0, os.SEEK_END) >= offset:  # less only if the other process has dropped it
            file.seek(offset)
            file.write(data)


def folders_of(placement: Placement) -> list[Path]:
    """The recorders' folders that are copies from this target."""
    return [folder for folder in placement.recorder_folders() if (folder / layout.MIRROR).exists()]


def close(placement: Placement) -> None:
    """Marks the copy as ended, since no more will come, even if the target has lost the record."""
    ended = [WireMessage({"recorder": folder.name, "is_running": False}) for folder in folders_of(placement)]
    apply(placement, ended)
