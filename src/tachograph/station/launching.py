"""Starts a run at most once, in a process that outlives the connection.

The launcher holds a lock on its log, and writes its outcome beside it. A station that is asked again,
after a cut link, finds them and only listens.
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
from pathlib import Path
from typing import IO, Any

from tachograph.errors import TachoError
from tachograph.job.spec import Job
from tachograph.record import layout
from tachograph.record.home import home_folder
from tachograph.recorder import linux
from tachograph.station import working_folder
from tachograph.targets import start
from tachograph.targets.base import NoRoom, NotStarted, Options
from tachograph.targets.wire import Message

_QUICK_POLL_SECONDS, _SLOW_POLL_SECONDS = 0.003, 0.2


def launch(
    run: str, job: dict[str, Any], options: dict[str, Any], folder: str, heard: int
) -> Iterator[Message]:
    """Yields what the launcher says, from byte `heard` on."""
    log = _path(run, "log")
    log.parent.mkdir(0o700, exist_ok=True)
    # Locked before it has its name, so that nobody takes a launch that is beginning for one that died.
    draft = _path(run, os.urandom(4).hex())
    with draft.open("ab") as claim:
        fcntl.flock(claim, fcntl.LOCK_EX)
        with suppress(FileExistsError):
            os.link(draft, log)
            _path(run, "folder").write_bytes(os.fsencode(folder))
            there = replace(Job.from_json(job), workdir=str(working_folder.path_of(folder)))
            _fork_launcher(claim, run, there, Options(**options))
        draft.unlink()
    with log.open("rb") as said:
        said.seek(heard)
        pause, goes_on = _QUICK_POLL_SECONDS, True
        while goes_on:
            time.sleep(pause)
            pause, goes_on = min(1.05 * pause, _SLOW_POLL_SECONDS), is_under_way(run)
            if news := said.read():
                yield Message({}, news)
    outcome = _outcome(run)
    if "error" in outcome:
        raise (NoRoom if outcome["no_room"] else NotStarted)(outcome["error"])
    if "pid" in outcome or not outcome:
        raise TachoError(f"the launch was cut short on the target: `tacho why {run}` tells how far it got")


def is_under_way(run: str) -> bool:
    try:
        with _path(run, "log").open("rb") as log:
            fcntl.flock(log, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def origin(run: str) -> tuple[str, int] | None:
    """The run's working folder, and when it was launched by the clock that dates files."""
    with suppress(FileNotFoundError):
        return os.fsdecode(_path(run, "folder").read_bytes()), _path(run, "folder").stat().st_ctime_ns
    return None


def abandon(run: str) -> bool:
    """Interrupt a launch that is queueing, or pulling an image. Returns whether there was one."""
    if pid := _outcome(run).get("pid"):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGINT)
    return bool(pid)


def forget(run: str) -> None:
    for kind in ("folder", "log", "json"):
        _path(run, kind).unlink(missing_ok=True)


def _fork_launcher(claim: IO[bytes], run: str, job: Job, options: Options) -> None:
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        os.setsid()
        if not os.fork():
            _be_launcher(claim.fileno(), run, job, options)
    finally:
        os._exit(0)


def _be_launcher(lock: int, run: str, job: Job, options: Options) -> None:
    # The job's processes get the log on a descriptor of its own, and so do not inherit the lock.
    null, log = os.open(os.devnull, os.O_RDWR), layout.open_private(str(_path(run, "log")))
    for stream, source in ((0, null), (1, null), (2, log)):
        os.dup2(source, stream)
    linux.close_all_except(0, 1, 2, lock)
    launcher = os.getpid()
    os.register_at_fork(after_in_child=lambda: os.close(lock) if os.getppid() == launcher else None)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    outcome: dict[str, Any] = {"pid": launcher}
    layout.write_json(str(_path(run, "json")), outcome)
    try:
        start.launch(job, options)
        outcome = {"started": True}
    except (TachoError, OSError) as error:
        outcome = {"error": str(error), "no_room": isinstance(error, NoRoom)}
    except KeyboardInterrupt:
        outcome = {"error": "the launch was stopped", "no_room": False}
    except Exception as error:
        os.write(2, f"tacho: the launch failed ({error!r})\n".encode())
    layout.write_json(str(_path(run, "json")), outcome)


def _outcome(run: str) -> dict[str, Any]:
    with suppress(FileNotFoundError):
        return dict(json.loads(_path(run, "json").read_bytes()))
    return {}


def _path(run: str, kind: str) -> Path:
    return Path(home_folder(), "launches", f"{run}.{kind}")
