"""Serves one connection from the user's tacho. No job depends on this process."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tachograph.errors import TachoError
from tachograph.record import layout
from tachograph.record.home import runs_folder
from tachograph.station import launching, results, working_folder
from tachograph.targets.wire import Hangup, Message, Wire

_POLL_SECONDS = 0.05


def serve() -> None:
    wire = Wire(sys.stdin.buffer, open(os.dup(1), "wb"))  # noqa: SIM115
    os.dup2(2, 1)  # a driver's chatter must not reach the wire
    try:
        while True:
            request = wire.receive().fields
            verb = request.pop("verb")
            if verb == "store":
                request["upload"] = wire.receive_all()
            try:
                wire.send_all(_VERBS[verb](**request))
            except (TachoError, OSError) as error:
                for _ in request.get("upload", ()):  # the sender is not listening yet
                    pass
                is_ours = isinstance(error, TachoError)
                wire.send_error(error if is_ours else TachoError(f"on {os.uname().nodename}: {error}"))
    except Hangup:
        os._exit(0)


def _pull(run: str, known: dict[str, int], patience: float) -> Iterator[Message]:
    from tachograph.record.run import Run
    from tachograph.targets import mirror, runs

    folder = Path(runs_folder(), run)
    for _ in range(int(patience / _POLL_SECONDS)):
        time.sleep(_POLL_SECONDS)  # first, or a job that never stops printing would keep us busy
        if any(known.get(name) != size for name, size in mirror.sizes(folder).items()):
            break
    goes_on = launching.is_under_way(run)
    if not (folder / layout.MANIFEST).exists():
        yield Message({"goes_on": goes_on})
        return
    opened = Run.open(folder)
    running = {found.folder.name: True for found in opened.recordings() if found.is_being_written()}
    if not running:  # only now is it worth reading the events
        recordings = runs.recordings_of(opened)
        # A container's own ending is recorded after its recorder's.
        goes_on |= any(placement.target != "local" for placement in runs.unfinished(opened))
        running = {
            found.folder.name: found.is_running or bool(found.first("still_alive")) or goes_on
            for found in recordings
        }
    yield Message({"goes_on": goes_on or any(running.values())})
    yield from mirror.changes(folder, running, known)


def _ask(run: str, request: dict[str, Any]) -> Iterator[Message]:
    from tachograph.station.requests import answer

    folder = Path(runs_folder(), run)
    if request["kind"] == "stop" and launching.is_under_way(run):
        yield Message({"answer": launching.abandon(run)})
        while launching.is_under_way(run):
            time.sleep(_POLL_SECONDS)
    if (folder / layout.MANIFEST).exists():
        try:
            yield Message({"answer": answer(folder, request)})
        except TachoError as error:  # its remedy is for this machine
            raise TachoError(f"on {os.uname().nodename}, {error}") from None


def _remove(run: str) -> Iterator[Message]:
    from tachograph.record.run import Run
    from tachograph.targets import runs

    folder = Path(runs_folder(), run)
    if (folder / layout.MANIFEST).exists():
        list(runs.remove([Run.open(folder)]))
    launching.forget(run)
    yield from ()


def _gpus() -> Iterator[Message]:
    from tachograph.gpus.listing import listing

    return (Message({"gpu": gpu}) for gpu in listing())


_VERBS: dict[str, Callable[..., Iterator[Message]]] = {
    "compare": working_folder.compare,
    "store": working_folder.store,
    "launch": launching.launch,
    "pull": _pull,
    "ask": _ask,
    "outputs": results.list_outputs,
    "load": results.load,
    "remove": _remove,
    "gpus": _gpus,
}
