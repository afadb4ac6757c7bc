"""Profiles and stacks of a live process, taken on request and kept with the run."""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, Literal

from tachograph.common.errors import TachoError
from tachograph.dashboard.nodes import find_node
from tachograph.profiling import stacks
from tachograph.profiling.flame_graph import FlameGraph, flame_graph
from tachograph.profiling.on_demand import ProcessQuery, WatchOptions, take_profile, take_stacks
from tachograph.record import layout
from tachograph.record.home import make_folder
from tachograph.record.run import Recording, StoredRun

_ID_BYTES = 6


@dataclass(frozen=True)
class CaptureNote:
    """A capture's entry in the list."""

    id: str
    kind: Literal["profile", "stacks"]
    time: float  # when it was asked for, on the timeline
    node: str
    pid: int
    summary: str


@dataclass(frozen=True)
class Capture:
    """A profile or a set of stacks, as its note's `kind` says."""

    note: CaptureNote
    flame: FlameGraph | None = None
    stacks: list[dict[str, Any]] | None = None  # as in `tacho stacks --json`


def take(
    run: StoredRun, recordings: list[Recording], node: str | None, pid: int, window: WatchOptions | None
) -> Capture:
    """Takes and stores a profile with the options in `window`, or the stacks if that is None."""
    name = find_node(recordings, node)[0].place.node
    folder = run.folder / layout.CAPTURES
    make_folder(folder)  # before the wait, which would be lost on a read-only store
    which = ProcessQuery(str(run.folder), pid, node=name)
    key, when = os.urandom(_ID_BYTES).hex(), time.time() - recordings[0].started_at
    if window:
        flame = flame_graph(take_profile(which, window))
        capture = Capture(CaptureNote(key, "profile", when, name, pid, flame.summary), flame=flame)
    else:
        dumps = take_stacks(which)
        note = CaptureNote(key, "stacks", when, name, pid, f"Stacks of {dumps[0].label}.")
        capture = Capture(note, stacks=stacks.as_json(dumps))
    layout.write_json(str(folder / f"{key}.json"), asdict(capture))
    layout.write_json(str(folder / f"{key}.note"), asdict(capture.note))  # so that listing reads little
    return capture


def notes(run: StoredRun) -> list[CaptureNote]:
    """The run's captures, newest first. A damaged one is left out."""
    found = []
    for file in (run.folder / layout.CAPTURES).glob("*.note"):
        with suppress(ValueError, TypeError):
            found.append(CaptureNote(**json.loads(file.read_bytes())))
    return sorted(found, key=lambda note: -note.time)


def read(run: StoredRun, key: str) -> dict[str, Any]:
    """A stored capture, as JSON in the shape of a `Capture`."""
    if key.isalnum():
        with suppress(FileNotFoundError, ValueError):
            return dict(json.loads((run.folder / layout.CAPTURES / f"{key}.json").read_bytes()))
    raise TachoError(f"the capture {key!r} of {run.name} is missing or damaged: take another")
