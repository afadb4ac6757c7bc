"""Starts a run at most once, in a process that outlives the connection.

The launcher holds a lock on its log, and writes its outcome beside it. A request that is repeated after a
cut link finds them, and only listens.
"""

from __future__ import annotations

import json
import os
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from tachograph.common.errors import TachoError
from tachograph.common.retry import backoff
from tachograph.job.spec import Job
from tachograph.record import layout, locks, machine
from tachograph.record.home import home_folder, runs_folder
from tachograph.remote import working_folder
from tachograph.system import linux
from tachograph.targets import start
from tachograph.targets.base import NoRoom, NotStarted, Options
from tachograph.targets.protocol.wire import WireMessage

# Most launches take a moment, but one may queue for hours.
_FIRST_POLL_SECONDS, _MAX_POLL_SECONDS, _POLL_FACTOR = 0.003, 0.2, 1.05


class LaunchOrigin(NamedTuple):
    """Where and when a launch began."""

    node: str
    folder: str | None = None  # the working folder
    launched: int = 0  # nanoseconds, by the clock that dates files


class Launch(NamedTuple):
    """One launch of a run on this machine, and the files that make repeating it safe."""

    run: str
    key: str  # of the user's placement, since machines that share a home may each get a part of one run

    @property
    def run_folder(self) -> Path:
        return Path(runs_folder(), self.run)

    def path(self, kind: str) -> Path:
        return Path(home_folder(), "launches", f"{self.run}.{self.key}.{kind}")

    def is_under_way(self) -> bool:
        return bool(locks.is_held(self.path("log")))

    def origin(self) -> LaunchOrigin:
        path = self.path("origin")
        with suppress(FileNotFoundError):
            return LaunchOrigin(**json.loads(path.read_bytes()), launched=path.stat().st_ctime_ns)
        return LaunchOrigin(machine.here().node)

    def forget(self) -> None:
        for kind in ("origin", "log", "outcome"):
            self.path(kind).unlink(missing_ok=True)


def start_once(
    launch: Launch, job: dict[str, Any], options: dict[str, Any], folder: str, heard: int
) -> Iterator[WireMessage]:
    """Launches the job unless that has been done, and yields what the launcher says from byte `heard` on."""
    log = launch.path("log")
    log.parent.mkdir(0o700, exist_ok=True)
    # Locked before it has its name, so that nobody takes a launch that is beginning for one that died.
    draft = launch.path(os.urandom(4).hex())
    with open(locks.hold(str(draft)), "ab") as claim:
        with suppress(FileExistsError):
            os.link(draft, log)
            layout.write_json(str(launch.path("origin")), {"node": machine.here().node, "folder": folder})
            there = replace(Job.from_json(job), workdir=str(working_folder.path_of(folder)))
            _fork_launcher(claim.fileno(), launch, there, Options(**options))
        draft.unlink()
    with log.open("rb") as said:
        said.seek(heard)
        pauses, goes_on = backoff(_FIRST_POLL_SECONDS, _MAX_POLL_SECONDS, _POLL_FACTOR), True
        while goes_on:
            time.sleep(next(pauses))
            goes_on = launch.is_under_way()
            if news := said.read():
                yield WireMessage({}, news)
    if not launch.path("outcome").exists():
        raise TachoError(
            f"the launch was cut short on the target: `tacho why {launch.run}` tells how far it got"
        )
    if refusal := json.loads(launch.path("outcome").read_bytes()):
        raise (NoRoom if refusal["no_room"] else NotStarted)(refusal["error"])


def _fork_launcher(lock: int, launch: Launch, job: Job, options: Options) -> None:
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        os.setsid()
        if not os.fork():
            _run_launcher(lock, launch, job, options)
    except Exception as error:
        os.write(2, f"tacho: the launch failed ({error!r})\n".encode())
    finally:
        os._exit(0)


def _run_launcher(lock: int, launch: Launch, job: Job, options: Options) -> None:
    # The job's processes get the log on a descriptor of its own, and so do not inherit the lock.
    null, log = os.open(os.devnull, os.O_RDWR), layout.open_private(str(launch.path("log")))
    for stream, source in ((0, null), (1, null), (2, log)):
        os.dup2(source, stream)
    linux.close_all_except(0, 1, 2, lock)
    launcher = os.getpid()
    os.register_at_fork(after_in_child=lambda: os.close(lock) if os.getppid() == launcher else None)
    for number in (signal.SIGINT, signal.SIGTERM):  # `tacho stop` sends the second
        signal.signal(number, signal.default_int_handler)
    refusal = {}
    try:
        start.launch(job, options)
    except (TachoError, OSError) as error:
        refusal = {"error": str(error), "no_room": isinstance(error, NoRoom)}
    except KeyboardInterrupt:
        refusal = {"error": "the launch was stopped", "no_room": False}
    layout.write_json(str(launch.path("outcome")), refusal)
