"""The outputs of a launch: in its working folder until a later run takes that, and then in a saved copy."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from tachograph.common.errors import TachoError
from tachograph.common.units import format_size
from tachograph.record.home import own_folder
from tachograph.remote.folders import files, ownership, working_folder
from tachograph.remote.folders.working_folder import WorkingFolder
from tachograph.remote.launch import Launch
from tachograph.targets.protocol import transfer
from tachograph.targets.protocol.transfer import FileEntry
from tachograph.targets.protocol.wire import WireMessage

Entries = dict[str, FileEntry]


def saved_folder(launch: Launch) -> Path:
    return Path(own_folder(), "saved", launch.name)


def note_start(launch: Launch, outputs: list[str], folder: WorkingFolder | None) -> None:
    """Notes which folder the job has, if any yet, and the outputs that are in it beforehand."""
    found = _matching(folder.path, outputs) if folder else {}
    before = {name: _version(status) for name, status in found.items()}
    start = {"folder": folder and folder.name, "outputs": outputs, "before": before}
    files.write_json(launch.path("start"), start)


def written(launch: Launch, top: Path, outputs: list[str]) -> Entries:
    """The outputs that this job wrote. The user may have changed or deleted those of earlier ones."""
    start, launched = files.read_json(launch.path("start")), launch.origin().launched
    return {
        name: FileEntry.of(status)
        for name, status in _matching(top, outputs).items()
        if (start["before"].get(name) != _version(status) if start else status.st_ctime_ns >= launched)
    }


def _version(status: os.stat_result) -> list[int]:
    return [status.st_ctime_ns, status.st_mtime_ns, status.st_size]


def _matching(top: Path, outputs: list[str]) -> dict[str, os.stat_result]:
    found = {}
    for path in sorted({path for output in outputs for path in _matches(top, output)} - {top}):
        with suppress(FileNotFoundError, PermissionError):  # the second is told of with its folder
            if FileEntry.of(status := path.lstat()).is_plain:
                found[str(path.relative_to(top))] = status
    return found


def _matches(top: Path, output: str) -> Iterator[Path]:
    # Only a whole part can be **.
    pattern = "/".join(part if part == "**" else re.sub(r"\*+", "*", part) for part in output.split("/"))
    for match in [top] if output == "." else top.glob(pattern):
        if not match.is_dir() or not os.access(match, os.R_OK | os.X_OK):
            yield match
        # A match that is a link to a folder is followed, as results are often kept on a larger disk.
        for parent, inner, names in os.walk(match):
            inner[:] = [name for name in inner if not transfer.stays_behind(f"{parent}/{name}")]
            yield from (Path(parent, name) for name in inner + names)


def save(folder: WorkingFolder, tell: Callable[[str], None]) -> None:
    """Copies the outputs of the folder's last users, which have ended, so that it can pass on.

    They also stay, to be resumed from. A hard link would not do, since jobs overwrite files in place.
    """
    copies: dict[str, Path] = {}
    for launch in folder.users():
        if launch.path("saved").exists():
            continue
        start = files.read_json(launch.path("start"))
        entries = written(launch, folder.path, start["outputs"] if start else folder.outputs)
        new = [name for name, it in entries.items() if not stat.S_ISDIR(it.mode) and name not in copies]
        size = sum(entries[name].size for name in new)
        if not files.has_room(size):
            tell(
                f"there is no room to copy the outputs of {launch.run} ({format_size(size)}), so this job "
                "may overwrite them: `tacho rm` frees the room that earlier runs take"
            )
            new = []
        elif size >= files.MIN_ANNOUNCED_BYTES:
            tell(f"saving the outputs of {launch.run} first, {format_size(size)}")
        top = saved_folder(launch) / "outputs"
        for name in copies.keys() & entries.keys():
            with suppress(OSError), files.replacing(top / name) as draft:
                os.link(copies[name], draft)
        for name in new:
            with suppress(OSError):  # a fetch tells of any that are lost
                files.copy(folder.path / name, top / name, entries[name])
                copies[name] = top / name
        files.write_json(launch.path("saved"), entries)
    folder.set_users([])


def _saved(launch: Launch) -> Entries | None:
    entries = files.read_json(launch.path("saved"))
    return None if entries is None else {name: FileEntry(*it) for name, it in entries.items()}


def _places(launch: Launch, folder: str) -> list[Path]:
    """Where a saved output may be. One that could not be copied counts for as long as it is unchanged."""
    lasting = launch.origin().folder or folder
    sides = [side.path for side in working_folder.side_folders(lasting)]
    return [saved_folder(launch) / "outputs", working_folder.path_of(lasting), *sides]


def _find(name: str, entry: FileEntry, places: list[Path]) -> Path | None:
    if os.path.lexists(places[0] / name):
        return places[0]
    return next((top for top in places if FileEntry.at(top / name) == entry), None)


def _live_folder(launch: Launch, folder: str) -> Path | None:
    name = working_folder.folder_of(launch) if launch.origin().folder else folder  # a pod has no origin
    return working_folder.path_of(name) if name else None


def list_outputs(launch: Launch, folder: str, outputs: list[str]) -> Iterator[WireMessage]:
    """Lists the outputs that can be fetched, and why each of the others cannot."""
    entries, missing = {}, {}
    if (live := _live_folder(launch, folder)) and not launch.path("saved").exists():
        entries = written(launch, live, outputs)
        if launch.origin().folder and not all(_is_readable(live / name) for name in entries):
            ownership.reclaim(live, [launch])
            entries = written(launch, live, outputs)
    tops = dict.fromkeys(entries, live)
    if (saved := _saved(launch)) is not None:  # only now, in case it was saved meanwhile
        places = _places(launch, folder)
        entries = {name: entry for name, entry in saved.items() if transfer.is_under(name, outputs)}
        tops = {name: _find(name, entry, places) for name, entry in entries.items()}
    for name, top in tops.items():
        if top and not _is_readable(top / name):
            missing[name] = "your user there may not read it"
        elif not top and not stat.S_ISDIR(entries[name].mode):
            missing[name] = "it could not be saved, and a later run has changed it"
    found = {name: entry for name, entry in entries.items() if name not in missing}
    yield WireMessage({"entries": found, "missing": missing})


def _is_readable(path: Path) -> bool:
    needed = os.R_OK | os.X_OK if os.path.isdir(path) else os.R_OK
    return os.path.islink(path) or os.access(path, needed) or not os.path.lexists(path)


def load(launch: Launch, folder: str, names: list[str]) -> Iterator[WireMessage]:
    """Sends outputs. If a queued run takes the folder meanwhile, it goes on from the saved copy."""
    live, is_saved = _live_folder(launch, folder), launch.path("saved").exists
    done = pieces = 0
    while live and done < len(names) and not is_saved():
        for message in transfer.contents(live, [names[done]]):
            if is_saved():
                break
            yield message
            pieces += 1
            if "whole" in message.fields:
                done, pieces = done + 1, 0
                break
        else:
            done += 0 if is_saved() else 1  # the job has deleted it
    saved, places = _saved(launch) or {}, _places(launch, folder)
    for name in names[done:]:
        if name in saved and stat.S_ISDIR(saved[name].mode):
            yield WireMessage({"whole": name, "entry": saved[name]})
        elif name in saved and (top := _find(name, saved[name], places)):
            yield from islice(transfer.contents(top, [name]), pieces, None)
        elif pieces:
            raise TachoError(f"a later run changed {name} while it was being fetched")
        pieces = 0
