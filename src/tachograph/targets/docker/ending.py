"""What follows a container's end. Each step can be taken again by whoever finds the work half done."""

from __future__ import annotations

import json
import os
import subprocess
import time
from contextlib import suppress
from datetime import datetime, timezone
from typing import IO

from tachograph.common.errors import TachoError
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
from tachograph.targets.docker import oom
from tachograph.targets.docker.engine import Engine, Json
from tachograph.targets.docker.handle import ContainerHandle
from tachograph.targets.local import exec_recorder

_KILLED, _END_NOT_SEEN = 137, 255  # exit codes


def finish(
    custody: ContainerHandle,
    duty: IO[bytes],
    engine: Engine | None,
    failure: StartFailed | None = None,
    oom_notices: int | None = None,
) -> None:
    """With no `engine`, no container was ever made."""
    if not custody.is_recorded:
        try:
            with suppress(OSError):  # a full disk, which removing the container may help
                _record(custody, engine, failure, oom_notices)
        finally:
            if engine:
                engine.remove(custody.name)
                engine.remove(custody.trial_name)
        container_access.take_back(custody.folder, custody.duty.with_suffix(".copy"))
        duty.truncate(0)
        _conclude(custody)
    custody.duty.unlink()


def _record(
    custody: ContainerHandle, engine: Engine | None, failure: StartFailed | None, oom_notices: int | None
) -> None:
    container_access.drop_oddities(custody.folder)
    container = engine.inspect(custody.name) if engine and not failure else None
    recording = custody.recording()
    if recording is None or not recording.has(JobStarted, *ENDINGS):
        failure = failure or StartFailed(reason=_why_no_start(custody, engine, container))
        when = post_mortem.last_moment(recording or _stand_in(custody))
        custody.note(failure, when)
    elif engine and container and not recording.first(ContainerExited):
        _record_exit(custody, engine, recording, container, oom_notices)


def _record_exit(
    custody: ContainerHandle, engine: Engine, recording: Recording, container: Json, oom_notices: int | None
) -> None:
    state, when = container["State"], post_mortem.last_moment(recording)
    ended_at = _unix_time(state["FinishedAt"])
    # Docker dates an end that it did not see, as in a power cut, at its own next start.
    if state["ExitCode"] != _END_NOT_SEEN:
        when = max(when, ended_at - recording.started_at)
    oom_witness = "Docker" if state["OOMKilled"] else None
    if not oom_witness and state["ExitCode"] == _KILLED and not recording.has(*ENDINGS, StopRequested):
        oom_witness = oom.late_witness(engine, custody.name, recording.started_at, ended_at, oom_notices)
    custody.note(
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
            engine.start(custody.name)
            engine.wait(custody.name)


def _why_no_start(custody: ContainerHandle, engine: Engine | None, container: Json | None) -> str:
    if not engine or not container or container["State"]["Status"] == "created":
        return "the launch was cut short: run it again"
    if container["State"]["OOMKilled"]:
        return "the memory limit is too small even for the recorder, which shares it: ask for 64Mi or more"
    said = engine.log_tail(custody.name).rpartition("\n")[2].removeprefix("tacho: ")
    code = container["State"]["ExitCode"]
    return f"the container ended with code {code}, and no start of the job was recorded" + (
        f": {said}" if said else ""
    )


def _stand_in(custody: ContainerHandle) -> Recording:
    """For a recorder that never ran."""
    metadata: Metadata = {
        "place": machine.here()._asdict(),
        "started_at": time.time(),
        "uptime_origin": machine.uptime(),
        "monotonic_origin": time.monotonic(),
        "watching": False,
        "detailed": False,
        "record": True,
        "collect": True,
        "command": custody.placement.state["command"],
        "interval": 1.0,
        "cpus_available": len(os.sched_getaffinity(0)),
        "limits_set": dict.fromkeys(("memory", "cpus", "shm")),
        "slurm_seconds_left": None,
    }
    layout.write_json(str(custody.folder / layout.METADATA), dict(metadata))
    return Recording(custody.folder, metadata)


def _unix_time(stamp: str) -> float:
    seconds, _, fraction = stamp.removesuffix("Z").partition(".")
    return datetime.fromisoformat(seconds).replace(tzinfo=timezone.utc).timestamp() + float(f"0.{fraction}0")


def _conclude(custody: ContainerHandle) -> None:
    state, recording = custody.placement.state, custody.recording()
    if not state["on_exit"] or recording is None:
        return
    if state["is_one_of_several"] and recording.first(StartFailed):  # the job goes on to the next target
        return
    ending: Event = recording.ending or RecorderLost(time=post_mortem.last_moment(recording))
    outcome = {
        "run_folder": str(custody.placement.run_folder),
        "name": StoredRun.open(custody.placement.run_folder).name,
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
