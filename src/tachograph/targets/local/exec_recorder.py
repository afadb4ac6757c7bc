"""Starts a job on this machine. The calling process becomes the recorder, and so sheds its imports."""

from __future__ import annotations

import json
import os
import re
import sys
from importlib.util import find_spec
from typing import Any, NoReturn

from tachograph.common.errors import TachoError
from tachograph.job.spec import Job, check_name
from tachograph.record import create
from tachograph.record.home import runs_folder
from tachograph.recorder.plan import Plan
from tachograph.system import cgroups, limits, linux, procfs, systemd
from tachograph.targets.base import Options

_SLURM_INTERACTIVE_STEP = "4294967290"


def become_recorder(job: Job, options: Options) -> NoReturn:
    require_linux()
    env, resources = job.environment(_inherited_environment()), job.resources
    if options.detach:
        for risk in systemd.logout_risks(os.getuid(), has_own_shm=resources.shm is not None):
            print(f"tacho: {risk}", file=sys.stderr, flush=True)
    plan = _plan(options, options.run_id or slurm_step_id(dict(os.environ)), job.name)._replace(
        command=list(job.command),
        env=env | ({"PWD": job.workdir} if job.workdir else {}),
        setup=job.setup,
        memory=resources.memory,
        cpus=resources.cpus,
        shm=resources.shm,
        gpus=None if options.granted else gpu_request(job, options),
        granted=options.granted,
        record=job.record,
        collect=job.publishes,
        heap=job.record and job.plugins.profile_memory,
        detailed=job.is_detailed,
        is_followed=options.is_followed,
    )
    if resources.shm and os.path.realpath(plan.run_folder).startswith("/dev/shm/"):
        raise TachoError("--shm would hide the record, which is under /dev/shm: set TACHO_HOME elsewhere")
    wanted = limits.controllers_for(resources.memory, resources.cpus)
    needs_scope = wanted and any(
        limits.why_unavailable(cgroups.locate(), controller) for controller in wanted
    )
    if job.workdir:
        os.chdir(job.workdir)
    _exec(plan, (systemd.scope_command() or []) if needs_scope else [])


def become_watcher(pid: int, name: str | None, detailed: bool, options: Options) -> NoReturn:
    require_linux()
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


def gpu_request(job: Job, options: Options) -> dict[str, Any] | None:
    asked = job.resources
    if not asked.gpu_count:
        return None
    amounts = {"count": asked.gpu_count, "memory": asked.gpu_memory, "compute": asked.gpu_compute}
    return {**amounts, "mps": job.mps, "wait": options.wait}


def require_linux() -> None:
    if sys.platform != "linux":
        raise TachoError("recording needs Linux: send the job to a Linux machine with --target ssh://HOST")


def slurm_step_id(env: dict[str, str]) -> str | None:
    """One run id for all the tasks of a Slurm step. In an interactive shell, each command is its own run."""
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
        after=conclusion_command(),
        interval=options.interval,
        detach=options.detach,
        on_exit=options.on_exit,
        is_one_of_several=options.is_one_of_several,
    )


def _inherited_environment() -> dict[str, str]:
    """The environment as it was before Python started, which adds LC_CTYPE under the C locale."""
    entries = (entry.partition("=") for entry in os.fsdecode(procfs.read("/proc/self/environ")).split("\0"))
    return {name: value for name, _, value in entries if name}


def conclusion_command() -> list[str]:
    return _lean_python("tachograph.cli.conclusion")


def _lean_python(module: str) -> list[str]:
    """The command that runs a module's `main`, which no module or setting of the user's can affect."""
    package = os.path.abspath(__file__).rpartition("/tachograph/")[0]
    bindings = find_spec("pynvml")
    folders = [package, *([os.path.dirname(bindings.origin)] if bindings and bindings.origin else [])]
    code = f"import sys; sys.path += {folders!a}; from {module} import main; main()"
    return [sys.executable, "-I", "-S", "-X", f"utf8={sys.flags.utf8_mode}", "-c", code]


def _exec(plan: Plan, wrapper: list[str]) -> NoReturn:
    # Not in an argument or on disk, since the plan holds the environment.
    source = linux.memory_file(json.dumps(plan._asdict()).encode())
    command = [*wrapper, *_lean_python("tachograph.recorder.main"), str(source)]
    os.execvp(command[0], command)
