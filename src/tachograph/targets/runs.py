"""Acting on a run that has been started."""

from __future__ import annotations

import time
from concurrent.futures import ThreadPoolExecutor

from tachograph.record.run import Recording, Run
from tachograph.recorder import post_mortem, stop

_CLOSING_SECONDS = 5


def recordings_of(run: Run) -> list[Recording]:
    """With whatever this machine can still add about a recorder that was killed."""
    return [post_mortem.examine(recording) for recording in run.recordings()]


def stop_run(run: Run, grace: float) -> bool:
    """Whether there was anything to stop."""
    live = [found for found in recordings_of(run) if found.is_running or found.first("still_alive")]
    with ThreadPoolExecutor(max(1, len(live))) as pool:  # together, since ranks wait for each other
        list(pool.map(lambda recording: stop.stop(recording, grace), live))
    deadline = time.monotonic() + _CLOSING_SECONDS
    while time.monotonic() < deadline and any(recording.is_being_written() for recording in live):
        time.sleep(0.02)
    return bool(live)
