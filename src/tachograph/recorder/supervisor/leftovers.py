"""What a stopped job's top process leaves behind in a container, where our own end would kill it."""

from __future__ import annotations

import os

from tachograph.record import layout
from tachograph.record.events import GpuGranted, JobStarted, StopRequested
from tachograph.system import procfs

HOST_WRITER = "target"  # of the events that are added from outside the container


def terminate(folder: str | None, now: float) -> None:
    """After `tacho stop`, gives those processes SIGTERM and the rest of the grace, as outside a container."""
    if os.getpid() != 1 or folder is None:
        return
    hosts_events = os.path.join(folder, HOST_WRITER + layout.EVENTS_SUFFIX)
    if not os.path.exists(hosts_events) or b'"event":"stop"' not in procfs.read(hosts_events):
        return
    from tachograph.record.event_log import read_events
    from tachograph.recorder import stop

    events = read_events(folder)
    start = next(event for event in events if isinstance(event, JobStarted))
    request = [event for event in events if isinstance(event, StopRequested)][-1]
    mps_pipe = next((event.mps_pipe for event in events if isinstance(event, GpuGranted)), None)
    stop.terminate(start, {}, request.time + request.grace - now, mps_pipe)
