"""Makes a run's folder, or joins one, and a folder in it for one recorder."""

from __future__ import annotations

import errno
import os
import time
import zlib
from contextlib import suppress
from typing import Any

from tachograph.record import home, layout, locks, machine

RECORDER_FOLDER_VARIABLE = "TACHO_LENT_FOLDER"  # a target has chosen the recorder's folder

_RESERVE_BYTES = 512 * 1024  # holds the last output and events
_MOODS = (
    "agile alert amber bold brave brisk calm clever cosy crisp deft eager fair fleet frank gentle glad grand "
    "hardy humble jolly keen kind lively loyal lucid mellow merry mild neat nimble noble plucky proud quick "
    "quiet rapid ready rustic sharp sleek snug steady sunny swift tidy vivid warm wise witty"
)
_ANIMALS = (
    "alpaca badger beaver bison camel condor crane dingo dolphin eagle egret falcon ferret finch fox gecko "
    "gibbon hare heron ibex ibis jackal koala lemur llama lynx magpie marmot marten moose newt ocelot orca "
    "osprey otter owl panda puffin quail raven robin seal stoat swan tapir tern walrus wombat wren yak"
)


def new_run_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"


def new_recorder_name() -> str:
    return os.urandom(6).hex()


def default_name(run_id: str) -> str:
    """A name such as `calm-otter`. It comes from the id, so that the recorders of one run agree on it."""
    moods, animals = _MOODS.split(), _ANIMALS.split()
    rest, mood = divmod(zlib.crc32(run_id.encode()), len(moods))
    return f"{moods[mood]}-{animals[rest % len(animals)]}"


def claim_run_folder(run_folder: str) -> None:
    """Makes it if need be. One that another user has made would let them read or change the record."""
    home.make_runs_folder(os.path.dirname(run_folder))
    home.make_folder(run_folder)
    if home.is_foreign(run_folder):
        raise PermissionError(errno.EACCES, "another user has a run with that id", run_folder)


def create_run_folder(run_folder: str, name: str, created_at: float) -> None:
    claim_run_folder(run_folder)
    home.make_folder(os.path.join(run_folder, layout.RECORDERS))
    manifest = os.path.join(run_folder, layout.MANIFEST)
    if not os.path.exists(manifest):
        identity = {"id": os.path.basename(run_folder), "name": name}
        when: dict[str, object] = {"created_at": created_at}
        if boot_id := machine.here().boot_id:  # so that runs keep their order if the clock is set
            when |= {"boot_id": boot_id, "uptime": machine.uptime() - (time.time() - created_at)}
        layout.write_json(manifest, {"format": layout.FORMAT, **identity, **when})


def create_recorder_folder(run_folder: str, name: str, metadata: dict[str, Any]) -> str:
    # Popped, or a `tacho run` in the --on-exit command would record there too.
    if not (folder := os.environ.pop(RECORDER_FOLDER_VARIABLE, None)):
        create_run_folder(run_folder, name, metadata["started_at"])
        folder = os.path.join(run_folder, layout.RECORDERS, new_recorder_name())
    os.makedirs(os.path.dirname(folder), 0o700, exist_ok=True)
    home.make_folder(folder)
    layout.write_json(os.path.join(folder, layout.METADATA), metadata)
    return folder


def hold_alive_lock(folder: str) -> int:
    """Marks the run as live, for as long as any copy of the returned descriptor is open."""
    return locks.hold(os.path.join(folder, layout.ALIVE))


def reserve_space(folder: str) -> None:
    """Set room aside for the job's last output and exit status, in case it fills this very disk."""
    with suppress(OSError):
        fd = layout.open_private(os.path.join(folder, layout.RESERVE))
        try:
            os.posix_fallocate(fd, 0, _RESERVE_BYTES)
        finally:
            os.close(fd)


def release_space(folder: str) -> None:
    with suppress(OSError):
        os.unlink(os.path.join(folder, layout.RESERVE))
