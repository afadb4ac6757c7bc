"""An OOM kill that Docker's flag has missed.

The kernel's notice and the container's exit race each other to Docker, and on a busy machine the exit can
win. The notice then shows only among Docker's events, or is dropped.
"""

from __future__ import annotations

import os
import struct
from contextlib import suppress

from tachograph.common.errors import TachoError
from tachograph.system import cgroups
from tachograph.system.oom_alarm import OomAlarm
from tachograph.targets.docker.engine import Engine

_LATE_SECONDS = 2


def listen(engine: Engine, name: str) -> int | None:
    """An eventfd that counts the kernel's notices. Only cgroup v1 has one that outlasts the container."""
    with suppress(TachoError):
        if container := engine.running(name):
            alarm = OomAlarm(cgroups.locate(container["State"]["Pid"]).get("memory"))
            return None if alarm.is_v2 else alarm.fd
    return None


def late_witness(engine: Engine, name: str, since: float, ended_at: float, notices: int | None) -> str | None:
    with suppress(TachoError):
        if engine.has_event(name, "oom", since, ended_at + _LATE_SECONDS):
            return "Docker"
    with suppress(BlockingIOError):
        # One notice is for the cgroup's removal.
        if notices is not None and struct.unpack("Q", os.read(notices, 8))[0] > 1:
            return "The kernel"
    return None
