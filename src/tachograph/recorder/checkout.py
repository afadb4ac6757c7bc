"""Asks for a queued job's working folder, which is made ready only once its turn has come."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Callable
from typing import TYPE_CHECKING

from tachograph.common.errors import TachoError

if TYPE_CHECKING:
    from tachograph.recorder.supervisor.session import Session


def enter(session: Session) -> None:
    """Makes it the folder of this process, and so of the job and of `--on-exit`."""
    folder = check_out(session.plan.checkout or [], lambda note: session.journal.warn(note, note))
    os.chdir(folder)
    session.plan.env["PWD"] = folder


def check_out(command: list[str], tell: Callable[[str], None]) -> str:
    """Runs the command, tells its notes, and returns the folder that it names."""
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError as error:
        raise TachoError(f"the working folder could not be made ready: {error}") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise TachoError(f"the working folder could not be made ready: {said or f'code {done.returncode}'}")
    answer = json.loads(done.stdout)
    for note in answer["notes"]:
        tell(ascii(note)[1:-1])
    return str(answer["folder"])
