"""What a target asks of the recorder."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from tachograph.common.errors import START_FAILED_CODE

SETUP_FAILED = "tacho: setup failed with code"


class Plan(NamedTuple):
    """The job, and how to run and record it. It reaches the recorder as JSON."""

    run_folder: str
    name: str
    command: list[str]
    env: dict[str, str]  # the job's whole environment; never stored
    after: list[str]  # run when the job has ended, with the outcome as JSON on stdin; may be empty
    setup: str | None = None  # shell code that runs first, in the process that becomes the job
    watch_pid: int | None = None
    memory: int | None = None
    cpus: float | None = None
    shm: int | None = None
    gpus: dict[str, Any] | None = None  # a share to take: count, memory, compute, mps, wait
    granted: dict[str, Any] | None = None  # a share that someone else holds for the job
    checkout: list[str] | None = None  # a command that gives the working folder, once the GPUs are granted
    record: bool = True
    collect: bool = True
    heap: bool = False
    stacks: bool = False
    detailed: bool = False
    interval: float = 1.0
    detach: bool = False
    is_followed: bool = False  # by a tacho elsewhere, which speaks to the user and passes on their Ctrl-C
    on_exit: str | None = None
    on_finding: list[Any] | None = None  # the fields of `FindingHook`
    stall_timeout: float | None = None
    nodes: int = 1  # of a Kubernetes job, whose sidecars tell each other of a stall
    tags: Sequence[str] = ()
    is_one_of_several: bool = False  # of targets: if the job cannot start here, its run is not over
    dies_as_the_job: bool = False  # of the same signal, and not with the code that a shell would give
    slurm: dict[str, Any] | None = None  # the fields of `SlurmPlace`
    launched: list[str] | None = None  # for a command that only asks Slurm for tasks: what is really run

    @property
    def gpu_share(self) -> int | None:
        """The memory that the job may have of each GPU, where it asked for a size or was given a part."""
        parts = [it["memory"] for it in (self.granted or {}).get("gpus", ()) if not it.get("whole")]
        return min(filter(None, [*parts, (self.gpus or {}).get("memory")]), default=None)

    @property
    def launch_command(self) -> list[str]:
        """The command, in a shell that runs `setup` first if there is any."""
        command = self.launched or self.command
        if not self.setup:
            return command
        # Bash where there is one, since `source` and conda's scripts expect it.
        has_bash = any(os.access(f"{folder}/bash", os.X_OK) for folder in os.get_exec_path(self.env))
        script = (
            f"trap 'echo \"{SETUP_FAILED} $?\" >&2; exit {START_FAILED_CODE}' EXIT; set -e; "
            f"{self.setup}\n(exit $?); set +e; trap - EXIT"
        )
        words = " ".join("'" + word.replace("'", "'\\''") + "'" for word in command)
        return ["bash" if has_bash else "sh", "-c", f"{script}\nexec {words}", "setup"]
