"""What a stopped job's top process leaves behind in a container, where our own end would kill it."""

from __future__ import annotations

import os

from tachograph import procfs
from tachograph.record import layout

HOST_WRITER = "target"  # of the events that are added from outside the container


def see_out(folder: str | None, now: float) -> None:
    """After `tacho stop`, it gets SIGTERM and the rest of the grace, as it would outside a container."""
    if os.getpid() != 1 or folder is None:
        return
    hosts_events = os.path.join(folder, HOST_WRITER + layout.EVENTS_SUFFIX)
    if not os.path.exists(hosts_events) or b'"event":"stop"' not in procfs.read(hosts_events):
        return
    from tachograph.record.events import read_events
    from tachograph.recorder import stop

    latest = {event["event"]: event for event in read_events(folder)}
    request = latest["stop"]
    grace = request["time"] + request["grace"] - now
    stop.terminate(latest["start"], {}, grace, latest.get("gpu_share", {}).get("mps_pipe"))
