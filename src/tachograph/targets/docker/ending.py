"""What follows a container's end. Each step can be taken again by whoever finds the work half done."""

from __future__ import annotations

import json
import os
import signal
import struct
import subprocess
import time
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import IO

from tachograph.common.errors import TachoError, exit_code_for
from tachograph.record import container_access, layout, machine
from tachograph.record.events import (
    ENDINGS,
    ContainerExited,
    Event,
    JobStarted,
    RecorderLost,
    StartFailed,
    StopRequested,
)
from tachograph.record.run import Metadata, Recording, StoredRun
from tachograph.recorder import post_mortem
from tachograph.system import cgroups
from tachograph.system.oom_alarm import OomAlarm
from tachograph.targets.docker import ownership
from tachograph.targets.docker.engine import Engine, Json
from tachograph.targets.docker.handle import ContainerHandle
from tachograph.targets.local import exec_recorder

_KILLED, _END_NOT_SEEN = exit_code_for(signal.SIGKILL), 255  # exit codes
_LATE_OOM_SECONDS = 2  # by which Docker's event may trail the container's exit


def finish(
    handle: ContainerHandle,
    lock: IO[bytes],
    engine: Engine | None,
    failure: StartFailed | None = None,
    oom_notices: int | None = None,
) -> None:
    """Records the container's end, removes it, and runs `--on-exit`. With no `engine`, none was ever made."""
    if not handle.is_recorded:
        try:
            with suppress(OSError):  # a full disk, which removing the container may help
                _record(handle, engine, failure, oom_notices)
        finally:
            if engine:
                engine.remove(handle.name)
                engine.remove(handle.trial_name)
        container_access.revoke(handle.folder, handle.cleanup_lock.with_suffix(".copy"))
        if engine and handle.placement.state.get("hands_back"):
            ownership.hand_back(engine, Path(handle.placement.state["workdir"]))
        lock.truncate(0)
        _conclude(handle)
    handle.cleanup_lock.unlink()


def _record(
    handle: ContainerHandle, engine: Engine | None, failure: StartFailed | None, oom_notices: int | None
) -> None:
    container_access.remove_non_files(handle.folder)
    container = engine.inspect(handle.name) if engine and not failure else None
    recording = handle.recording()
    if recording is None or not recording.has(JobStarted, *ENDINGS):
        failure = failure or StartFailed(reason=_why_no_start(handle, engine, container))
        when = post_mortem.last_moment(recording or _stand_in(handle))
        handle.note(failure, when)
    elif engine and container and not recording.first(ContainerExited):
        _record_exit(handle, engine, recording, container, oom_notices)


def _record_exit(
    handle: ContainerHandle, engine: Engine, recording: Recording, container: Json, oom_notices: int | None
) -> None:
    state, when = container["State"], post_mortem.last_moment(recording)
    ended_at = _unix_time(state["FinishedAt"])
    # Docker dates an end that it did not see, as in a power cut, at its own next start.
    if state["ExitCode"] != _END_NOT_SEEN:
        when = max(when, ended_at - recording.started_at)
    oom_witness = "Docker" if state["OOMKilled"] else None
    if not oom_witness and state["ExitCode"] == _KILLED and not recording.has(*ENDINGS, StopRequested):
        oom_witness = late_oom_witness(engine, handle.name, recording.started_at, ended_at, oom_notices)
    handle.note(
        ContainerExited(
            status=state["ExitCode"],
            oom_killed=bool(oom_witness),
            by=oom_witness or "Docker",
            memory_limit=container["HostConfig"]["Memory"] or None,
        ),
        when,
    )
    if oom_witness and not recording.ending:
        with suppress(TachoError):  # started again, it only stores what the job's heaps held
            engine.start(handle.name)
            engine.wait(handle.name)


def _why_no_start(handle: ContainerHandle, engine: Engine | None, container: Json | None) -> str:
    if not engine or not container or container["State"]["Status"] == "created":
        return "the launch was cut short: run it again"
    if container["State"]["OOMKilled"]:
        return "the memory limit is too small even for the recorder, which shares it: ask for 64Mi or more"
    said = engine.log_tail(handle.name).rpartition("\n")[2].removeprefix("tacho: ")
    code = container["State"]["ExitCode"]
    return f"the container ended with code {code}, and no start of the job was recorded" + (
        f": {said}" if said else ""
    )


def _stand_in(handle: ContainerHandle) -> Recording:
    """An empty recording, for a recorder that never ran."""
    metadata: Metadata = {
        "place": machine.here()._asdict(),
        "started_at": time.time(),
        "uptime_origin": machine.uptime(),
        "monotonic_origin": time.monotonic(),
        "watching": False,
        "detailed": False,
        "record": True,
        "collect": True,
        "command": handle.placement.state["command"],
        "interval": 1.0,
        "cpus_available": len(os.sched_getaffinity(0)),
        "limits_set": dict.fromkeys(("memory", "cpus", "shm")),
        "slurm_seconds_left": None,
        "slurm": None,
        "is_detached": True,
        "is_launcher": False,
        "tags": [],
    }
    layout.write_json(str(handle.folder / layout.METADATA), dict(metadata))
    return Recording(handle.folder, metadata)


def _unix_time(stamp: str) -> float:
    seconds, _, fraction = stamp.removesuffix("Z").partition(".")
    return datetime.fromisoformat(seconds).replace(tzinfo=timezone.utc).timestamp() + float(f"0.{fraction}0")


def _conclude(handle: ContainerHandle) -> None:
    state, recording = handle.placement.state, handle.recording()
    if not state["on_exit"] or recording is None:
        return
    if state["is_one_of_several"] and recording.first(StartFailed):  # the job goes on to the next target
        return
    ending: Event = recording.ending or RecorderLost(time=post_mortem.last_moment(recording))
    outcome = {
        "run_folder": str(handle.placement.run_folder),
        "name": StoredRun.open(handle.placement.run_folder).name,
        "folder": str(recording.folder),
        "about": recording.metadata,
        "ending": ending.as_json(),
        "on_exit": state["on_exit"],
    }
    subprocess.run(
        exec_recorder.conclusion_command(),
        input=json.dumps(outcome).encode(),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd=state["workdir"] if os.path.isdir(state["workdir"]) else None,
    )


def listen_for_oom(engine: Engine, name: str) -> int | None:
    """An eventfd that counts the kernel's OOM notices. Only cgroup v1 has one that outlasts the container."""
    with suppress(TachoError):
        if container := engine.running(name):
            alarm = OomAlarm(cgroups.locate(container["State"]["Pid"]).get("memory"))
            return None if alarm.is_v2 else alarm.fd
    return None


def late_oom_witness(
    engine: Engine, name: str, since: float, ended_at: float, notices: int | None
) -> str | None:
    """Who saw an OOM kill that Docker's flag has missed, if anyone did.

    The kernel's notice and the container's exit race each other to Docker, and on a busy machine the exit
    can win. The notice then shows only among Docker's events, or is dropped.
    """
    with suppress(TachoError):
        if engine.has_event(name, "oom", since, ended_at + _LATE_OOM_SECONDS):
            return "Docker"
    with suppress(BlockingIOError):
        # One notice is for the cgroup's removal.
        if notices is not None and struct.unpack("Q", os.read(notices, 8))[0] > 1:
            return "The kernel"
    return None
