"""Leaves the terminal, so that the job outlives it."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable
from contextlib import suppress

from tachograph.common import log
from tachograph.common.errors import START_FAILED_CODE
from tachograph.recorder.plan import Plan
from tachograph.system import linux

_STARTED, _QUEUED = b".", b"q"


def announce_run(name: str, run_id: str, is_queued: bool = False, has_log: bool = True) -> None:
    """Tells the user that a detached run has begun or is queued, and prints its id."""
    state = "queued" if is_queued else "under way"
    logs = f"`tacho logs -f {name}` and " if has_log else ""
    log.warn(f"{name} is {state}. See {logs}`tacho why {name}`.")
    os.write(1, os.fsencode(run_id) + b"\n")


def detach(plan: Plan) -> Callable[..., None]:
    """Forks into a new session, and there returns a function to call once the job has started or is queued.

    The original process waits for that call, and then exits.
    """
    started, announce = os.pipe()
    if os.fork():
        os.close(announce)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        if not (state_byte := os.read(started, 1)):
            os._exit(START_FAILED_CODE)
        if not plan.is_followed:
            run_id = os.path.basename(plan.run_folder)
            announce_run(plan.name, run_id, is_queued=state_byte == _QUEUED, has_log=plan.watch_pid is None)
        os._exit(0)
    os.setsid()
    # Stderr stays ours until the job has started, for the reason why it could not.
    stderr = os.dup(2)
    linux.close_all_except(0, 1, 2, announce, stderr)
    linux.replace_with_null(0, 1, 2)
    log.redirect(stderr)

    has_announced = False

    def on_started(is_queued: bool = False) -> None:
        nonlocal has_announced
        if has_announced:
            return
        has_announced = True
        log.redirect(2)
        os.close(stderr)
        with suppress(BrokenPipeError):  # the caller has left
            os.write(announce, _QUEUED if is_queued else _STARTED)
        os.close(announce)

    return on_started
