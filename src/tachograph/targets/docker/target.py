"""docker: the recorder is the first process of a container on this machine."""

from __future__ import annotations

import json
import os
import re
import signal
import stat
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from tachograph.common.errors import TachoError
from tachograph.common.log import warn
from tachograph.job.spec import Job, Mount
from tachograph.record import container_access, create, layout
from tachograph.record.events import GpuGranted, JobStarted, StartFailed, StopRequested, Unobserved, Warned
from tachograph.record.home import make_folder, own_folder, runs_folder
from tachograph.record.placement import Placement
from tachograph.record.run import Recording
from tachograph.recorder import stop
from tachograph.targets.base import NoRoom, NotStarted, Options, RemoteRequest
from tachograph.targets.docker import config, ending
from tachograph.targets.docker.engine import Engine
from tachograph.targets.docker.handle import ContainerHandle, terminate
from tachograph.targets.docker.user_config import find_address
from tachograph.targets.local import exec_recorder
from tachograph.targets.local.target import LocalTarget
from tachograph.targets.protocol import workdir

_POLL_SECONDS, _FOLLOWING_SECONDS = 0.05, 0.1
_EXIT_REPORT_SECONDS = 15


class DockerTarget(LocalTarget):
    """Runs each job in a container, under a monitor on the host."""

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._engines: dict[str, Engine] = {}

    def check(self, job: Job, options: Options) -> None:
        super().check(job, options)
        if not job.image:
            raise TachoError("the docker target needs an image: name one with --image")
        for mount in config.mounts_of(job)[1:]:
            _check_mount(mount)
        for text in (*job.command, *job.env, *job.env.values()):
            if re.search("[\ud800-\udfff]", text):
                raise TachoError(f"{text!a} is not UTF-8, and Docker would alter it: pass it in a file")

    def describe(self, job: Job, options: Options) -> str:
        """The container's configuration, with stand-ins for what only the image and the GPUs could tell."""
        image = config.Image(job.image or "", f"{own_folder()}/images/BUNDLE", "python3", None)
        folder = Path(runs_folder(), options.run_id or "", layout.RECORDERS, "RECORDER")
        return json.dumps(config.for_job(job, options, image, folder, None, _feeds_stdin(options)), indent=2)

    def launch(self, job: Job, options: Options, placement: Placement) -> None:
        self.check(job, options)  # on an SSH machine, nobody has yet
        handle, has_stdin = ContainerHandle(placement), False
        if not placement.path.exists():
            has_stdin = _feeds_stdin(options)
            self._start_monitor(handle, job, options, has_stdin)
        while not handle.has_started() and self.pull(placement, _POLL_SECONDS):
            pass
        recording = handle.recording()
        if recording is None or not recording.first(JobStarted):
            failure = (recording and recording.first(StartFailed)) or StartFailed(
                reason="nothing was recorded"
            )
            raise (NoRoom if failure.no_room else NotStarted)(failure.reason)
        _repeat_early_warnings(recording)
        if has_stdin:
            threading.Thread(target=_feed, args=(handle,), daemon=True).start()

    def _start_monitor(self, handle: ContainerHandle, job: Job, options: Options, has_stdin: bool) -> None:
        exec_recorder.require_linux()
        from tachograph.targets.docker.monitor import ContainerMonitor

        placement, recorder = handle.placement, create.new_recorder_name()
        placement.state = {
            "paths": {config.WORK: str(workdir.folder_of(job))},
            **placement.state,
            "address": find_address(),
            "recorder": recorder,
            "container": f"tacho-{re.sub(r'[^A-Za-z0-9_.-]', '_', job.name or '')}-{recorder}",
            "command": job.command,
            "workdir": str(workdir.folder_of(job)),
            "hands_back": options.has_own_folder,
            "on_exit": options.on_exit,
            "is_one_of_several": options.is_one_of_several,
        }
        make_folder(placement.path.parent)
        if (lock := handle.lock_cleanup(is_new=True)) is None:
            raise TachoError(f"another tacho is starting {placement.run_id}: see `tacho logs -f` for it")
        with lock:
            if placement.path.exists():
                handle.cleanup_lock.unlink()
                raise TachoError(f"another tacho has just run {placement.run_id}: see `tacho logs` for it")
            lock.write(b"-")
            container_access.grant(handle.folder)
            placement.save()
            ContainerMonitor(handle, lock, job, options, has_stdin).start()

    def pull(self, placement: Placement, wait_seconds: float = 0) -> bool:
        """Finishes the cleanup that a killed monitor has left. The record is here already."""
        handle = ContainerHandle(placement)
        time.sleep(min(wait_seconds, _FOLLOWING_SECONDS))
        if not placement.is_another_nodes and (lock := handle.lock_cleanup()):
            with lock:
                engine = self._engine(placement)
                if not engine.running(handle.name):
                    ending.finish(handle, lock, engine)
        elif not wait_seconds:
            _await_exit_report(handle)
        return handle.cleanup_lock.exists()

    def ask(self, placement: Placement, request: RemoteRequest) -> list[Any]:
        handle = ContainerHandle(placement)
        if placement.is_another_nodes:
            raise TachoError(f"its container is on {placement.node}: run this command there")
        if request["kind"] == "stop":
            return [self._stop(handle, request["grace"])]
        if not handle.has_started() or handle.is_recorded:
            return []
        engine = self._engine(placement)
        if request["kind"] == "signal":
            engine.signal(handle.name, request["number"])
            return [None]
        if (container := engine.running(handle.name)) is None:
            return []
        command = config.python_command(container["Path"], "container_request")
        # Only root has the container's right to trace.
        user = "0" if request["kind"] == "stacks" else ""
        reply = engine.execute(
            handle.name, [*command, config.run_folder(placement.run_id), json.dumps(request)], user
        )
        if not reply and not engine.running(handle.name):
            return []
        if not reply:
            raise TachoError("the container gave no answer: it may have no memory to spare for one")
        if "error" in (fields := json.loads(reply)):
            raise TachoError(fields["error"])
        return [fields["answer"]]

    def _stop(self, handle: ContainerHandle, grace: float) -> bool:
        placement, was_starting = handle.placement, False
        while not handle.has_started() and self.pull(placement, _POLL_SECONDS):
            if not was_starting and (monitor := handle.monitor()):
                stop.send(monitor, signal.SIGINT)
                was_starting = True
        recording = handle.recording()
        if recording is None or not recording.is_running:
            return was_starting
        engine = self._engine(placement)
        with suppress(OSError):
            handle.note(StopRequested(grace=grace))
        terminate(engine, handle, grace)
        engine.wait(handle.name)
        return True

    def remove(self, placement: Placement) -> None:
        self.pull(placement)

    def _engine(self, placement: Placement) -> Engine:
        address = placement.state["address"]
        if address not in self._engines:
            self._engines[address] = Engine(address)
        return self._engines[address]


def _check_mount(mount: Mount) -> None:
    is_ours = f"{mount.destination}/".startswith(f"{config.TOP}/")
    if mount.destination == "/" or (is_ours and not mount.destination.startswith(f"{config.WORK}/")):
        raise TachoError(f"a mount at {mount.destination} would hide what the job needs: choose another path")


def _await_exit_report(handle: ContainerHandle) -> None:
    """Waits for Docker's report on a container that has just died, or its job would be called lost."""
    deadline = time.monotonic() + _EXIT_REPORT_SECONDS
    while not handle.is_recorded and time.monotonic() < deadline:
        recording = handle.recording()
        if recording is None or recording.is_running:
            return
        time.sleep(_POLL_SECONDS)


def _feeds_stdin(options: Options) -> bool:
    """Whether the job gets our stdin. Not a terminal's, where reading ahead would take the shell's input."""
    with suppress(OSError):
        return not options.detach and not stat.S_ISCHR(os.fstat(0).st_mode)
    return False


def _feed(handle: ContainerHandle) -> None:
    with suppress(TachoError):  # the job has ended already
        Engine(handle.placement.state["address"]).feed(handle.name, 0)


def _repeat_early_warnings(recording: Recording) -> None:
    """Prints the recorder's warnings from before the job's start, which went to Docker's log."""
    for event in recording.events:
        if isinstance(event, JobStarted):
            return
        if isinstance(event, (Warned, GpuGranted)):
            warn(event.text)
        elif isinstance(event, Unobserved) and event.warned:
            warn(f"cannot sample {event.subject} ({event.reason}); the job goes on")
