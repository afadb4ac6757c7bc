"""The process on the host that starts a container, holds its GPU share, and outlives the caller."""

from __future__ import annotations

import os
import signal
import time
from dataclasses import replace
from typing import IO

from tachograph.common.errors import TachoError
from tachograph.common.log import warn
from tachograph.gpus import grant
from tachograph.job.spec import Job
from tachograph.record.events import StartFailed
from tachograph.recorder.checkout import check_out
from tachograph.recorder.finding_checks import FindingChecks, FindingHook
from tachograph.recorder.spawn import fork_helper
from tachograph.system import linux
from tachograph.targets.base import Options, Unreachable
from tachograph.targets.docker import config, ending, image, pulling
from tachograph.targets.docker.engine import DockerApiError, Engine
from tachograph.targets.docker.handle import ContainerHandle
from tachograph.targets.docker.share import ContainerShare
from tachograph.targets.local import exec_recorder

# After so many, the cleanup is left to the next command.
_MAX_RECONNECTS, _RECONNECT_SECONDS = 60, 1


class ContainerMonitor:
    """The `tacho-container` process, from the pull of the image to the cleanup."""

    def __init__(
        self, handle: ContainerHandle, lock: IO[bytes], job: Job, options: Options, has_stdin: bool
    ) -> None:
        self._handle, self._lock = handle, lock
        self._job, self._options, self._has_stdin = job, options, has_stdin
        self._engine: Engine | None = None
        self._share: ContainerShare | None = None

    def start(self) -> None:
        fork_helper(self._run)

    def _run(self) -> None:
        self._detach()
        failure, oom_notices, checks = None, None, None
        try:
            try:
                signal.signal(signal.SIGINT, signal.default_int_handler)  # from `tacho stop`
                self._handle.name_monitor(self._lock)
                self._start_container()
            finally:
                signal.signal(signal.SIGINT, signal.SIG_IGN)
        except KeyboardInterrupt:
            failure = StartFailed(reason="it was stopped before it started", interrupted=True)
        except DockerApiError as error:
            failure = StartFailed(reason=_explained(error))
        except (TachoError, OSError) as error:
            failure = StartFailed(reason=str(error), no_room=isinstance(error, grant.GpusBusy))
        os.dup2(1, 2)
        if self._engine and not failure:
            oom_notices = ending.listen_for_oom(self._engine, self._handle.name)
            if self._share:
                self._share.watch(self._engine)
            checks = self._start_checks()
            self._wait(self._engine)
        if self._share:
            self._share.release()
        ending.finish(self._handle, self._lock, self._engine, failure, oom_notices)
        if checks:
            checks.finish()

    def _start_checks(self) -> FindingChecks | None:
        """As with `--on-exit`, the hook runs on the host."""
        hook = exec_recorder.finding_hook(self._job, str(self._handle.placement.run_folder))
        return FindingChecks(FindingHook(*hook)).in_background() if hook else None

    def _detach(self) -> None:
        """Detaches. Stderr is kept until the container runs, to tell of a pull or a queue."""
        os.setsid()
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD):
            signal.signal(number, signal.SIG_DFL)
        linux.set_title(f"tacho-container {self._job.name}")
        null = os.open(os.devnull, os.O_RDWR)
        for stream in (0, 1):
            os.dup2(null, stream)
        linux.close_all_except(0, 1, 2, self._lock.fileno())

    def _start_container(self) -> None:
        handle, job = self._handle, self._job
        if not self._options.checkout:
            _check_mounts(job)
        engine = Engine(handle.placement.state["address"])
        engine.inspect(handle.name)
        self._engine = engine  # it answers, and so must be cleared up
        name = job.image or ""
        prepared = image.prepare(engine, name, pulling.find_or_pull(engine, name), handle.trial_name)
        if request := exec_recorder.gpu_request(job, self._options):
            self._share = ContainerShare(handle, job, grant.Request(**request), prepared)
            job = replace(job, env=job.env | self._share.variables)
        if self._options.checkout:
            job = replace(job, workdir=check_out(self._options.checkout, warn))
            handle.placement.state |= {"workdir": job.workdir, "hands_back": True}
            handle.placement.save()
            _check_mounts(job)
        granted = self._share.grant if self._share else None
        wanted = config.for_job(job, self._options, prepared, handle.folder, granted, self._has_stdin)
        warnings = engine.create(handle.name, wanted)
        # Docker drops a limit that the kernel cannot enforce, with only a warning.
        if job.resources.memory and not (engine.inspect(handle.name) or {})["HostConfig"]["Memory"]:
            raise TachoError(f"Docker cannot limit memory here ({' '.join(warnings)}): leave out --memory")
        for warning in warnings:
            warn(f"Docker warns: {warning}")
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        engine.start(handle.name)

    def _wait(self, engine: Engine) -> None:
        failures = 0
        while failures < _MAX_RECONNECTS:
            try:
                if not engine.running(self._handle.name):
                    return
                failures = 0
                engine.wait(self._handle.name)
            except (Unreachable, DockerApiError):  # a daemon may be restarted while its containers run on
                failures += 1
                time.sleep(_RECONNECT_SECONDS)
        os._exit(1)


def _check_mounts(job: Job) -> None:
    for mount in config.mounts_of(job):
        if not os.path.exists(mount.source):
            raise TachoError(f"there is no {mount.source} to mount: make it, or correct `mounts`")


def _explained(error: DockerApiError) -> str:
    if "could not select device driver" in str(error):
        return (
            "Docker cannot give a container GPUs here: install the NVIDIA Container Toolkit, and restart it"
        )
    return f"Docker could not start the container: {error}"
