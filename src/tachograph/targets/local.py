"""This machine. The calling process becomes the recorder, and so sheds all that it has imported."""

from __future__ import annotations

import json
import os
import re
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from typing import NoReturn

from tachograph.errors import TachoError
from tachograph.job.spec import DETAILED_VARIABLE, Job, check_name
from tachograph.record import create
from tachograph.record.home import runs_folder
from tachograph.recorder import cgroups, limits, linux, procfs
from tachograph.recorder.plan import Plan
from tachograph.targets import systemd

_SHORTEST_INTERVAL, _LONGEST_INTERVAL = 0.01, 3600
_SLURM_INTERACTIVE_STEP = "4294967290"


@dataclass(frozen=True)
class Options:
    """How to record, as opposed to what to run."""

    conclusion: str  # the module whose `main` gives the verdict
    run_id: str | None = None
    interval: float = 1.0
    detach: bool = False
    on_exit: str | None = None

    def __post_init__(self) -> None:
        check_name("run id", self.run_id)
        if not _SHORTEST_INTERVAL <= self.interval <= _LONGEST_INTERVAL:
            raise TachoError("the interval must be between 10ms and 1h")


def become_recorder(job: Job, options: Options) -> NoReturn:
    env = _inherited_environment() | job.env
    env.pop(DETAILED_VARIABLE, None)
    if job.is_detailed:
        env[DETAILED_VARIABLE] = "true"
    resources = job.resources
    plan = _plan(options, options.run_id or slurm_step_id(dict(os.environ)), job.name)._replace(
        command=list(job.command),
        env=env,
        memory=resources.memory,
        cpus=resources.cpus,
        shm=resources.shm,
        record=job.record,
        heap=job.record and job.plugins.profile_memory,
        detailed=job.is_detailed,
    )
    if resources.shm and os.path.realpath(plan.run_folder).startswith("/dev/shm/"):
        raise TachoError("--shm would hide the record, which is under /dev/shm: set TACHO_HOME elsewhere")
    wanted = limits.controllers_for(resources.memory, resources.cpus)
    needs_scope = wanted and any(limits.obstacle(cgroups.locate(), controller) for controller in wanted)
    _exec(plan, (systemd.scope_command() or []) if needs_scope else [])


def become_watcher(pid: int, name: str | None, detailed: bool, options: Options) -> NoReturn:
    check_name("name", name)
    stat = procfs.stat_of(pid)
    if stat is None or stat.has_ended:
        raise TachoError(f"no process has the pid {pid}: find it with `pgrep -af NAME`")
    if stat.is_thread:
        process = procfs.field(procfs.read(f"/proc/{pid}/status"), b"Tgid:")
        raise TachoError(f"{pid} is a thread: watch its process, with `tacho watch {process}`")
    arguments = os.fsdecode(procfs.read(f"/proc/{pid}/cmdline")).rstrip("\0").split("\0")
    plan = _plan(options, options.run_id, name)
    _exec(plan._replace(command=arguments, watch_pid=pid, detailed=detailed), [])


def slurm_step_id(env: dict[str, str]) -> str | None:
    """One id for all the tasks of a step. In an interactive shell, each command is a run of its own."""
    job, step = env.get("SLURM_JOB_ID"), env.get("SLURM_STEP_ID")
    if not job or not step or step == _SLURM_INTERACTIVE_STEP or "SLURM_PTY_PORT" in env:
        return None
    parts = ("slurm", env.get("SLURM_CLUSTER_NAME"), job, step, env.get("SLURM_RESTART_COUNT", "0"))
    return re.sub(r"[^\w.-]", "_", "-".join(filter(None, parts)))


def _plan(options: Options, run_id: str | None, name: str | None) -> Plan:
    run_id = run_id or create.new_run_id()
    return Plan(
        run_folder=os.path.join(runs_folder(), run_id),
        name=name or create.default_name(run_id),
        command=[],
        env={},
        after=_lean_python(options.conclusion),
        interval=options.interval,
        detach=options.detach,
        on_exit=options.on_exit,
    )


def _inherited_environment() -> dict[str, str]:
    """As it was before Python started, which adds LC_CTYPE under the C locale."""
    entries = (entry.partition("=") for entry in os.fsdecode(procfs.read("/proc/self/environ")).split("\0"))
    return {name: value for name, _, value in entries if name}


def _lean_python(module: str) -> list[str]:
    """A Python that no module or setting of the user's can reach into."""
    package = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    bindings = find_spec("pynvml")
    folders = [package, *([os.path.dirname(bindings.origin)] if bindings and bindings.origin else [])]
    code = f"import sys; sys.path += {folders!a}; from {module} import main; main()"
    return [sys.executable, "-I", "-S", "-X", f"utf8={sys.flags.utf8_mode}", "-c", code]


def _exec(plan: Plan, wrapper: list[str]) -> NoReturn:
    # Not in an argument or on disk, since the plan holds the environment.
    source = linux.memory_file(json.dumps(plan._asdict()).encode())
    command = [*wrapper, *_lean_python("tachograph.recorder.main"), str(source)]
    os.execvp(command[0], command)
