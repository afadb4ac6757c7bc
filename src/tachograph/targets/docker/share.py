"""A container's GPU share. It is guarded from the host, whose pids are the ones that the driver gives."""

from __future__ import annotations

import os
import threading
from contextlib import suppress
from functools import partial

from tachograph.common.errors import TachoError
from tachograph.common.log import warn
from tachograph.gpus import shares
from tachograph.gpus.grant import Request
from tachograph.gpus.notice import notice
from tachograph.gpus.variables import variables
from tachograph.gpus.watchdog import grace_in
from tachograph.job.spec import Job
from tachograph.record.events import Event, GpuGranted, JobStarted
from tachograph.recorder.gpu_share.guard import GpuShareGuard
from tachograph.targets.docker.config import Image
from tachograph.targets.docker.engine import Engine
from tachograph.targets.docker.handle import ContainerHandle, seen_from_the_host, terminate

_TERM_TO_KILL_SECONDS = 10


class ContainerShare:
    """The GPU share that the monitor holds for a container."""

    def __init__(self, handle: ContainerHandle, job: Job, request: Request, image: Image) -> None:
        """Takes the share, or raises `GpusBusy`.

        The caller's CUDA_VISIBLE_DEVICES bounds the choice, and the image's does not.
        """
        self._handle = handle
        env = job.environment(os.environ)
        self._grace = grace_in(env)
        mps_problem = _why_no_mps(job, image)
        if job.mps and mps_problem:
            raise TachoError(mps_problem)
        self._share = shares.take(request, job.name or "", handle.placement.run_id, env, warn)
        self.grant = self._share.grant._replace(mps_pipe=None) if mps_problem else self._share.grant
        numbers = range(len(self.grant.gpus))  # the container has no other GPUs
        self.variables = variables(self.grant, job.environment(image.env), numbers)
        self._has_ended = threading.Event()
        self._watcher: threading.Thread | None = None
        text = notice(self.grant, self.variables, self._grace)
        self._event(GpuGranted(**self.grant.as_json(), variables=sorted(self.variables), text=text))

    def watch(self, engine: Engine) -> None:
        """Starts guarding the share, once the container runs."""
        with suppress(TachoError):  # the job has begun, and nothing here may undo that
            if start := seen_from_the_host(engine, self._handle):
                self._watcher = threading.Thread(target=self._guard, args=(engine, start), daemon=True)
                self._share.follow(start.pid)
                self._watcher.start()

    def release(self) -> None:
        self._has_ended.set()
        if self._watcher and self._watcher.is_alive():
            self._watcher.join(_TERM_TO_KILL_SECONDS)  # it may be stuck in the driver
        self._share.release()

    def _guard(self, engine: Engine, start: JobStarted) -> None:
        stop_anothers = partial(terminate, engine, self._handle, _TERM_TO_KILL_SECONDS)
        guard = GpuShareGuard(self.grant, self._grace, start, self._share.nvml, self._event, stop_anothers)
        while not self._has_ended.wait(guard.period):
            with suppress(TachoError, OSError):
                self._share.refresh()
            with suppress(TachoError):
                guard.check()

    def _event(self, event: Event) -> None:
        with suppress(OSError):
            self._handle.note(event)


def _why_no_mps(job: Job, image: Image) -> str | None:
    if image.uid != os.geteuid():
        return (
            f"MPS serves only your own user ({os.geteuid()}), and the image runs as user {image.uid}: "
            "use an image with your user, or leave out --mps"
        )
    if job.resources.shm:
        return "--shm would hide the /dev/shm through which MPS is reached: leave out one"
    return None
