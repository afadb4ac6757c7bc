"""Requests about a run that has been sent here: for its record, its live job and its removal."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Iterator
from typing import Any

from tachograph.common.errors import TachoError
from tachograph.record import launchers
from tachograph.record.events import StillAlive
from tachograph.record.placement import Placement
from tachograph.record.run import StoredRun
from tachograph.remote.folders import files, outputs, ownership, working_folder
from tachograph.remote.folders.submission import SentFiles
from tachograph.remote.launch import Launch, launches_from
from tachograph.targets.protocol import mirror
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
    if run := launch.opened():
        others = {it for placement in _of_others(run, launch) for it in placement.recorder_folders()}
        running = {
            found.folder.name: True
            for found in run.recordings()
            if found.folder not in others and found.is_being_written()
        }
        if not running:  # only now is it worth reading the events
            recordings = runs.recordings_of(run)
            # A container's own ending is recorded after its recorder's.
            goes_on |= any(it.target != "local" and not it.is_complete for it in launch.placements())
            running = {
                found.folder.name: found.is_running or bool(found.first(StillAlive)) or goes_on
                for found in recordings
                if found.folder not in others
            }
    seen_as = working_folder.paths_seen(name) if (name := launch.origin().folder) else []
    goes_on |= any(running.values())
    yield WireMessage({"goes_on": goes_on, "has_record": bool(running), "seen_as": seen_as})
    yield from mirror.changes(folder, running, known)


def ask(launch: Launch, request: dict[str, Any]) -> Iterator[WireMessage]:
    from tachograph.remote.requests import answer

    # A launcher can be stopped once it has signed in at the run's folder.
    while request["kind"] == "stop" and launch.is_under_way() and not launchers.pids(launch.run_folder):
        time.sleep(_POLL_SECONDS)
    if launch.opened():
        try:
            yield WireMessage({"answer": answer(launch.run_folder, request)})
        except TachoError as error:  # its remedy is for this machine
            raise TachoError(f"on {os.uname().nodename}, {error}") from None


def remove(launch: Launch) -> Iterator[WireMessage]:
    from tachograph.targets import runs

    folder = launch.origin().folder
    if (used := working_folder.folder_of(launch)) and not launch.path("saved").exists():
        ownership.reclaim(working_folder.path_of(used), [launch])  # while its record still names the daemon
    if (run := launch.opened()) and _of_others(run, launch):
        for placement in launch.placements():
            for recorder in placement.recorder_folders():
                shutil.rmtree(recorder)
            placement.path.unlink()
    elif run:
        list(runs.remove([run]))
    files.remove_tree(outputs.saved_folder(launch))
    launch.forget()
    if folder:
        SentFiles(folder).release(launch)
        yield WireMessage({"was_last": not launches_from(folder)})


def _of_others(run: StoredRun, launch: Launch) -> list[Placement]:
    """The placements of the other machines that share this home."""
    return [placement for placement in run.placements() if placement.node != launch.origin().node]
