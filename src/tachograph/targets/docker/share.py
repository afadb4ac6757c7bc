"""A container's GPU share. It is guarded from the host, whose pids are the ones that the driver gives."""

from __future__ import annotations

import os
import threading
from contextlib import suppress
from functools import partial
from typing import Any

from tachograph.errors import TachoError
from tachograph.gpus import shares
from tachograph.gpus.grant import Request
from tachograph.gpus.notice import notice
from tachograph.gpus.variables import variables
from tachograph.gpus.watchdog import grace_in
from tachograph.job.spec import Job
from tachograph.recorder.guard import Guard
from tachograph.recorder.voice import say
from tachograph.targets.docker import stopping
from tachograph.targets.docker.config import Image
from tachograph.targets.docker.custody import Custody
from tachograph.targets.docker.engine import Engine

_TERM_TO_KILL_SECONDS = 10


class ContainerShare:
    def __init__(self, custody: Custody, job: Job, request: Request, image: Image) -> None:
        """Raises `NoRoom`. The caller's CUDA_VISIBLE_DEVICES bounds the choice, and the image's does not."""
        self._custody = custody
        env = job.environment(os.environ)
        self._grace = grace_in(env)
        obstacle = _obstacle_to_mps(job, image)
        if job.mps and obstacle:
            raise TachoError(obstacle)
        self._share = shares.take(request, job.name or "", custody.placement.run_id, env, say)
        self.grant = self._share.grant._replace(mps_pipe=None) if obstacle else self._share.grant
        self.variables = variables(self.grant, job.environment(image.env))
        self._has_ended = threading.Event()
        self._watcher: threading.Thread | None = None
        text = notice(self.grant, self.variables, self._grace)
        self._event("gpu_share", **self.grant.as_json(), variables=sorted(self.variables), text=text)

    def watch(self, engine: Engine) -> None:
        """Once the container runs."""
        with suppress(TachoError):  # the job has begun, and nothing here may undo that
            if start := stopping.seen_from_the_host(engine, self._custody):
                self._watcher = threading.Thread(target=self._guard, args=(engine, start), daemon=True)
                self._share.follow(start["pid"])
                self._watcher.start()

    def release(self) -> None:
        self._has_ended.set()
        if self._watcher and self._watcher.is_alive():
            self._watcher.join(_TERM_TO_KILL_SECONDS)  # it may be stuck in the driver
        self._share.release()

    def _guard(self, engine: Engine, start: dict[str, Any]) -> None:
        stop_anothers = partial(stopping.terminate, engine, self._custody, _TERM_TO_KILL_SECONDS)
        guard = Guard(self.grant, self._grace, start, self._share.nvml, self._event, stop_anothers)
        while not self._has_ended.wait(guard.period):
            with suppress(TachoError, OSError):
                self._share.refresh()
            with suppress(TachoError):
                guard.look()

    def _event(self, kind: str, **fields: Any) -> None:
        with suppress(OSError):
            self._custody.note(kind, **fields)


def _obstacle_to_mps(job: Job, image: Image) -> str | None:
    if image.uid != os.geteuid():
        return (
            f"MPS serves only your own user ({os.geteuid()}), and the image runs as user {image.uid}: "
            "use an image with your user, or leave out --mps"
        )
    if job.resources.shm:
        return "--shm would hide the /dev/shm through which MPS is reached: leave out one"
    return None
