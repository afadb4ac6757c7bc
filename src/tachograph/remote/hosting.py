"""Requests about a run that has been sent here: for its record, its live job, its outputs and its removal."""

from __future__ import annotations

import os
import re
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from tachograph.common.errors import TachoError
from tachograph.record import launchers, layout
from tachograph.record.events import StillAlive
from tachograph.record.placement import Placement
from tachograph.record.run import StoredRun
from tachograph.remote import working_folder
from tachograph.remote.launching import Launch
from tachograph.targets.protocol import mirror, transfer
from tachograph.targets.protocol.transfer import FileEntry
from tachograph.targets.protocol.wire import WireMessage

_POLL_SECONDS = 0.05

# What a launch does not need is imported late, so that it is soon done.


def pull(launch: Launch, known: dict[str, int], wait_seconds: float) -> Iterator[WireMessage]:
    from tachograph.targets import runs

    folder = launch.run_folder
    for _ in range(int(wait_seconds / _POLL_SECONDS)):
        time.sleep(_POLL_SECONDS)  # first, or a job that never stops printing would keep us busy
        if any(known.get(name) != size for name, size in mirror.sizes(folder).items()):
            break
    goes_on, running = launch.is_under_way(), {}
    if run := _opened(launch):
        others = {it for placement in _of_others(run, launch) for it in placement.recorder_folders()}
        running = {
            found.folder.name: True
            for found in run.recordings()
            if found.folder not in others and found.is_being_written()
        }
        if not running:  # only now is it worth reading the events
            recordings = runs.recordings_of(run)
            # A container's own ending is recorded after its recorder's.
            goes_on |= any(it.target != "local" and not it.is_complete for it in _own(run, launch))
            running = {
                found.folder.name: found.is_running or bool(found.first(StillAlive)) or goes_on
                for found in recordings
                if found.folder not in others
            }
    yield WireMessage({"goes_on": goes_on or any(running.values()), "has_record": bool(running)})
    yield from mirror.changes(folder, running, known)


def ask(launch: Launch, request: dict[str, Any]) -> Iterator[WireMessage]:
    from tachograph.remote.requests import answer

    # A launcher can be stopped once it has signed in at the run's folder.
    while request["kind"] == "stop" and launch.is_under_way() and not launchers.pids(launch.run_folder):
        time.sleep(_POLL_SECONDS)
    if _opened(launch):
        try:
            yield WireMessage({"answer": answer(launch.run_folder, request)})
        except TachoError as error:  # its remedy is for this machine
            raise TachoError(f"on {os.uname().nodename}, {error}") from None


def remove(launch: Launch) -> Iterator[WireMessage]:
    from tachograph.targets import runs

    if (run := _opened(launch)) and _of_others(run, launch):
        for placement in _own(run, launch):
            for folder in placement.recorder_folders():
                shutil.rmtree(folder)
            placement.path.unlink()
    elif run:
        list(runs.remove([run]))
    launch.forget()
    yield from ()


def _opened(launch: Launch) -> StoredRun | None:
    return StoredRun.open(launch.run_folder) if (launch.run_folder / layout.MANIFEST).exists() else None


def _own(run: StoredRun, launch: Launch) -> list[Placement]:
    return [placement for placement in run.placements() if placement.node == launch.origin().node]


def _of_others(run: StoredRun, launch: Launch) -> list[Placement]:
    """The placements of the other machines that share this home."""
    return [placement for placement in run.placements() if placement.node != launch.origin().node]


def list_outputs(launch: Launch, folder: str, outputs: list[str]) -> Iterator[WireMessage]:
    """Lists the outputs written since the launch. The user may have changed or deleted earlier ones."""
    origin = launch.origin()
    top, entries = working_folder.path_of(origin.folder or folder), {}
    for path in sorted({path for output in outputs for path in _matching(top, output)} - {top}):
        with suppress(FileNotFoundError):
            status = path.lstat()
            is_plain = stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
            if is_plain and status.st_ctime_ns >= origin.launched:
                entries[str(path.relative_to(top))] = FileEntry.of(status)
    yield WireMessage({"entries": entries})


def _matching(top: Path, output: str) -> Iterator[Path]:
    # Only a whole part can be **.
    pattern = "/".join(part if part == "**" else re.sub(r"\*+", "*", part) for part in output.split("/"))
    for match in [top] if output == "." else top.glob(pattern):
        if not match.is_dir():
            yield match
        # A match that is a link to a folder is followed, as results are often kept on a larger disk.
        for parent, inner, names in os.walk(match):
            inner[:] = [name for name in inner if not transfer.stays_behind(f"{parent}/{name}")]
            yield from (Path(parent, name) for name in inner + names)


def load(launch: Launch, folder: str, names: list[str]) -> Iterator[WireMessage]:
    return transfer.contents(working_folder.path_of(launch.origin().folder or folder), names)
