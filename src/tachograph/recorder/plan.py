"""What a target asks of the recorder."""

from __future__ import annotations

from typing import NamedTuple

START_FAILED = 125


class Plan(NamedTuple):
    run_folder: str
    name: str
    command: list[str]
    env: dict[str, str]  # the job's whole environment; never stored
    after: list[str]  # run when the job has ended, with the outcome as JSON on stdin
    watch_pid: int | None = None
    memory: int | None = None
    cpus: float | None = None
    shm: int | None = None
    record: bool = True
    heap: bool = False
    detailed: bool = False
    interval: float = 1.0
    detach: bool = False
    on_exit: str | None = None
