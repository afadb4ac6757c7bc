"""Stops the tasks of a step through Slurm, which reaches every node."""

from __future__ import annotations

import subprocess
import time
from contextlib import suppress

from tachograph.common.errors import TachoError
from tachograph.record.event_log import append_event
from tachograph.record.events import StopRequested
from tachograph.record.run import Recording
from tachograph.record.tail import Tail

_POLL_SECONDS = 0.2
_ANSWER_SECONDS = 30


def stop_steps(live: list[Recording], grace: float) -> list[Recording]:
    """Stops the steps that have a task on another node. Returns the recordings that are left to stop."""
    distant = [place for it in live if not it.is_here and not it.mirror and (place := it.slurm)]
    for place in distant:
        if not place.is_whole_task:  # then Slurm would end more than this run
            raise TachoError(
                f"it runs on another node, inside Slurm's {place.step_label}: run `tacho stop` there, "
                f"or end all of that with `scancel {place.step_label}`"
            )
    steps = {place.step_label for place in distant}
    tasks = [it for it in live if it.slurm and it.slurm.step_label in steps]
    if not tasks:
        return live
    for task in tasks:
        with suppress(OSError):
            append_event(
                str(task.folder), "stop", StopRequested(time=time.time() - task.started_at, grace=grace)
            )
    _scancel("TERM", steps)
    deadline, tails = time.monotonic() + grace, [Tail(task) for task in tasks]
    while tails := [tail for tail in tails if tail.now().is_running]:
        if time.monotonic() >= deadline:
            _scancel("KILL", steps)
            break
        time.sleep(_POLL_SECONDS)
    return [it for it in live if it not in tasks and not it.is_launcher]


def _scancel(signal: str, steps: set[str]) -> None:
    command = ["scancel", "--quiet", f"--signal={signal}", *sorted(steps)]
    try:
        subprocess.run(command, capture_output=True, text=True, timeout=_ANSWER_SECONDS, check=True)
    except (OSError, subprocess.SubprocessError) as error:
        reason = error.stderr.strip() if isinstance(error, subprocess.CalledProcessError) else error
        raise TachoError(
            f"cannot reach its tasks ({reason}): run `scancel {' '.join(sorted(steps))}`"
        ) from None
