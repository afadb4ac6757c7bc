"""Starts a run at most once, in a process that outlives the connection.

The launcher holds a lock on its log, and writes its outcome beside it. A request that is repeated after a
cut link finds them, and only listens.
"""

from __future__ import annotations

import fcntl
import json
import os
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tachograph.common.errors import TachoError
from tachograph.common.log import warn
from tachograph.common.retry import backoff
from tachograph.job.spec import Job
from tachograph.record import layout, locks, machine
from tachograph.remote.folders import checkout, outputs, pruning, working_folder
from tachograph.remote.launch import Launch
from tachograph.system import linux
from tachograph.targets import start
from tachograph.targets.base import NoRoom, NotStarted, Options
from tachograph.targets.local.lean_python import lean_python
from tachograph.targets.protocol.wire import WireMessage

# Most launches take a moment, but one may queue for hours.
_FIRST_POLL_SECONDS, _MAX_POLL_SECONDS, _POLL_FACTOR = 0.003, 0.2, 1.05


def start_once(
    launch: Launch, job: dict[str, Any], options: dict[str, Any], folder: str, source: str, heard: int
) -> Iterator[WireMessage]:
    """Launches the job unless that has been done, and yields what the launcher says from byte `heard` on."""
    log = launch.path("log")
    log.parent.mkdir(0o700, exist_ok=True)
    # Locked before it has its name, so that nobody takes a launch that is beginning for one that died.
    draft = launch.path(os.urandom(4).hex())
    with open(locks.hold(str(draft)), "ab") as claim:
        with suppress(FileExistsError):
            os.link(draft, log)
            there = replace(Job.from_json(job), workdir=str(working_folder.path_of(folder)))
            outputs.note_start(launch, list(there.outputs), None)
            layout.write_json(str(launch.path("origin")), {"node": machine.here().node, "folder": folder})
            _fork_launcher(claim.fileno(), launch, there, Options(**options), source)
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


def _fork_launcher(lock: int, launch: Launch, job: Job, options: Options, source: str) -> None:
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        os.setsid()
        if not os.fork():
            _run_launcher(lock, launch, job, options, source)
    except Exception as error:
        os.write(2, f"tacho: the launch failed ({error!r})\n".encode())
    finally:
        os._exit(0)


def _run_launcher(lock: int, launch: Launch, job: Job, options: Options, source: str) -> None:
    # The job's processes get the log on a descriptor of its own, and so do not inherit the lock.
    null, log = os.open(os.devnull, os.O_RDWR), layout.open_private(str(launch.path("log")))
    for stream, descriptor in ((0, null), (1, null), (2, log)):
        os.dup2(descriptor, stream)
    linux.close_all_except(0, 1, 2, lock)
    launcher = os.getpid()
    os.register_at_fork(after_in_child=lambda: os.close(lock) if os.getppid() == launcher else None)
    for number in (signal.SIGINT, signal.SIGTERM):  # `tacho stop` sends the second
        signal.signal(number, signal.default_int_handler)
    refusal = {}
    try:
        _start(launch, job, options, source)
    except (TachoError, OSError) as error:
        refusal = {"error": str(error), "no_room": isinstance(error, NoRoom)}
    except KeyboardInterrupt:
        refusal = {"error": "the launch was stopped", "no_room": False}
    layout.write_json(str(launch.path("outcome")), refusal)
    os.dup2(1, 2)
    with suppress(OSError):
        fcntl.flock(lock, fcntl.LOCK_UN)  # the user does not wait for the rest
    pruning.after_launch(launch.origin().folder or "")


def _start(launch: Launch, job: Job, options: Options, source: str) -> None:
    if job.resources.gpu_count and (options.wait or options.is_one_of_several):
        # It must get what the jobs before it in the queue will have written, and may not get a GPU at all.
        os.makedirs(job.workdir or "", exist_ok=True)
        options = replace(options, checkout=[*lean_python(checkout.__name__), launch.name])
    else:
        job = replace(job, workdir=str(checkout.check_out(launch, lambda note: warn(ascii(note)[1:-1]))))
        options = replace(options, has_own_folder=True)
    paths = dict.fromkeys(working_folder.paths_seen(launch.origin().folder or ""), source)
    start.launch(job, options, on_trying=lambda placement: placement.state.update(paths=paths))
