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
from tachograph.record.home import home_folder, runs_folder
from tachograph.record.placement import Placement
from tachograph.record.run import Recording
from tachograph.recorder import stop
from tachograph.targets.base import NoRoom, NotStarted, Options, Request
from tachograph.targets.docker import config, ending, stopping
from tachograph.targets.docker.engine import Engine
from tachograph.targets.docker.handle import ContainerHandle
from tachograph.targets.docker.user_config import find_address
from tachograph.targets.local import exec_recorder
from tachograph.targets.local.target import LocalTarget
from tachograph.targets.protocol import workdir

_POLL_SECONDS, _FOLLOWING_SECONDS = 0.05, 0.1
_CLOSING_SECONDS = 15


class DockerTarget(LocalTarget):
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
        """With the usual in place of what only the image and the GPUs' ledger could tell."""
        image = config.Image(job.image or "", f"{home_folder()}/images/BUNDLE", "python3", None)
        folder = Path(runs_folder(), options.run_id or "", layout.RECORDERS, "RECORDER")
        return json.dumps(config.for_job(job, options, image, folder, None, _feeds_stdin(options)), indent=2)

    def launch(self, job: Job, options: Options, placement: Placement) -> None:
        self.check(job, options)  # on an SSH machine, nobody has yet
        custody, has_stdin = ContainerHandle(placement), False
        if not placement.path.exists():
            has_stdin = _feeds_stdin(options)
            self._hand_to_keeper(custody, job, options, has_stdin)
        while not custody.has_started() and self.pull(placement, _POLL_SECONDS):
            pass
        recording = custody.recording()
        if recording is None or not recording.first(JobStarted):
            failure = (recording and recording.first(StartFailed)) or StartFailed(
                reason="nothing was recorded"
            )
            raise (NoRoom if failure.no_room else NotStarted)(failure.reason)
        _repeat_first_words(recording)
        if has_stdin:
            threading.Thread(target=_feed, args=(custody,), daemon=True).start()

    def _hand_to_keeper(self, custody: ContainerHandle, job: Job, options: Options, has_stdin: bool) -> None:
        exec_recorder.require_linux()
        from tachograph.targets.docker.monitor import ContainerMonitor

        placement, recorder = custody.placement, create.new_recorder_name()
        placement.state = {
            "address": find_address(),
            "recorder": recorder,
            "container": f"tacho-{re.sub(r'[^A-Za-z0-9_.-]', '_', job.name or '')}-{recorder}",
            "command": job.command,
            "workdir": str(workdir.folder_of(job)),
            "on_exit": options.on_exit,
            "is_one_of_several": options.is_one_of_several,
        }
        placement.path.parent.mkdir(0o700, exist_ok=True)
        if (duty := custody.take(is_new=True)) is None:
            raise TachoError(f"another tacho is starting {placement.run_id}: see `tacho logs -f` for it")
        with duty:
            if placement.path.exists():
                custody.duty.unlink()
                raise TachoError(f"another tacho has just run {placement.run_id}: see `tacho logs` for it")
            duty.write(b"-")
            container_access.lend(custody.folder)
            placement.save()
            ContainerMonitor(custody, duty, job, options, has_stdin).start()

    def pull(self, placement: Placement, patience: float = 0) -> bool:
        """The record is here already, so this only sees to what a killed keeper has left."""
        custody = ContainerHandle(placement)
        time.sleep(min(patience, _FOLLOWING_SECONDS))
        if not placement.is_another_nodes and (duty := custody.take()):
            with duty:
                engine = self._engine(placement)
                if not engine.running(custody.name):
                    ending.finish(custody, duty, engine)
        elif not patience:
            _await_dockers_word(custody)
        return custody.duty.exists()

    def ask(self, placement: Placement, request: Request) -> list[Any]:
        custody = ContainerHandle(placement)
        if placement.is_another_nodes:
            raise TachoError(f"its container is on {placement.node}: run this command there")
        if request["kind"] == "stop":
            return [self._stop(custody, request["grace"])]
        if not custody.has_started() or custody.is_recorded:
            return []
        engine = self._engine(placement)
        if request["kind"] == "signal":
            engine.signal(custody.name, request["number"])
            return [None]
        if (container := engine.running(custody.name)) is None:
            return []
        command = config.python_command(container["Path"], "container_request")
        # Only root has the container's right to trace.
        user = "0" if request["kind"] == "stacks" else ""
        reply = engine.execute(
            custody.name, [*command, config.run_folder(placement.run_id), json.dumps(request)], user
        )
        if not reply and not engine.running(custody.name):
            return []
        if not reply:
            raise TachoError("the container gave no answer: it may have no memory to spare for one")
        if "error" in (fields := json.loads(reply)):
            raise TachoError(fields["error"])
        return [fields["answer"]]

    def _stop(self, custody: ContainerHandle, grace: float) -> bool:
        placement, was_starting = custody.placement, False
        while not custody.has_started() and self.pull(placement, _POLL_SECONDS):
            if not was_starting and (keeper := custody.keeper()):
                stop.send(keeper, signal.SIGINT)
                was_starting = True
        recording = custody.recording()
        if recording is None or not recording.is_running:
            return was_starting
        engine = self._engine(placement)
        with suppress(OSError):
            custody.note(StopRequested(grace=grace))
        stopping.terminate(engine, custody, grace)
        engine.wait(custody.name)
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


def _await_dockers_word(custody: ContainerHandle) -> None:
    """Or a job that has just died with its recorder would be called lost."""
    deadline = time.monotonic() + _CLOSING_SECONDS
    while not custody.is_recorded and time.monotonic() < deadline:
        recording = custody.recording()
        if recording is None or recording.is_running:
            return
        time.sleep(_POLL_SECONDS)


def _feeds_stdin(options: Options) -> bool:
    """Not from a terminal, where reading ahead would take what is typed for the shell."""
    with suppress(OSError):
        return not options.detach and not stat.S_ISCHR(os.fstat(0).st_mode)
    return False


def _feed(custody: ContainerHandle) -> None:
    with suppress(TachoError):  # the job has ended already
        Engine(custody.placement.state["address"]).feed(custody.name, 0)


def _repeat_first_words(recording: Recording) -> None:
    """The recorder said these to Docker's log."""
    for event in recording.events:
        if isinstance(event, JobStarted):
            return
        if isinstance(event, (Warned, GpuGranted)):
            warn(event.text)
        elif isinstance(event, Unobserved) and event.warned:
            warn(f"cannot sample {event.subject} ({event.reason}); the job goes on")
