"""Starts a job on this machine. The calling process becomes the recorder, and so sheds its imports."""

from __future__ import annotations

import json
import os
import sys
from typing import Any, NoReturn

from tachograph.common.errors import TachoError
from tachograph.job.spec import Job, check_name
from tachograph.record import create
from tachograph.record.home import runs_folder
from tachograph.recorder.plan import Plan
from tachograph.system import cgroups, limits, linux, procfs, systemd
from tachograph.targets.base import Options
from tachograph.targets.local.lean_python import lean_python
from tachograph.targets.slurm import environment as slurm


def become_recorder(job: Job, options: Options) -> NoReturn:
    require_linux()
    env, resources = job.environment(inherited_environment()), job.resources
    if options.detach:
        for risk in systemd.logout_risks(os.getuid(), has_own_shm=resources.shm is not None):
            print(f"tacho: {risk}", file=sys.stderr, flush=True)
    place, run_id = slurm.place(os.environ), options.run_id or slurm.claim_run(os.environ, job.name)
    plan = _plan(options, run_id, job.name or slurm.job_name(os.environ))._replace(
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
        stacks=job.record and job.plugins.profile_stacks,
        detailed=job.is_detailed,
        is_followed=options.is_followed,
        checkout=options.checkout,
        slurm=place._asdict() if place else None,
        stall_timeout=job.stall_timeout,
        nodes=job.nodes,
        tags=job.tags,
    )
    plan = plan._replace(on_finding=finding_hook(job, plan.run_folder))
    if resources.shm and os.path.realpath(plan.run_folder).startswith("/dev/shm/"):
        raise TachoError("--shm would hide the record, which is under /dev/shm: set TACHO_HOME elsewhere")
    if job.workdir:
        os.chdir(job.workdir)
    if os.path.basename(plan.command[0]) in slurm.CLIENTS:
        from tachograph.targets.slurm.launch import as_launcher  # late, so that other jobs start sooner

        plan = as_launcher(plan, is_named=job.name is not None)
    wanted = limits.controllers_for(plan.memory, plan.cpus)
    needs_scope = wanted and any(
        limits.why_unavailable(cgroups.locate(), controller) for controller in wanted
    )
    exec_plan(plan, (systemd.scope_command() or []) if needs_scope else [])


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
    exec_plan(plan._replace(command=arguments, watch_pid=pid, detailed=detailed, stacks=True), [])


def gpu_request(job: Job, options: Options) -> dict[str, Any] | None:
    asked = job.resources
    if not asked.gpu_count:
        return None
    amounts = {"count": asked.gpu_count, "memory": asked.gpu_memory, "compute": asked.gpu_compute}
    return {**amounts, "mps": job.mps, "wait": options.wait}


def require_linux() -> None:
    if sys.platform != "linux":
        raise TachoError("recording needs Linux: send the job to a Linux machine with --target ssh://HOST")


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


def inherited_environment() -> dict[str, str]:
    """The environment as it was before Python started, which adds LC_CTYPE under the C locale."""
    entries = (entry.partition("=") for entry in os.fsdecode(procfs.read("/proc/self/environ")).split("\0"))
    return {name: value for name, _, value in entries if name}


def conclusion_command() -> list[str]:
    return lean_python("tachograph.cli.conclusion", "no verdict")


def finding_hook(job: Job, run_folder: str) -> list[Any] | None:
    """The fields of a `FindingHook`."""
    checker = lean_python("tachograph.cli.findings", "no verdict") if job.on_finding else None
    return checker and [checker, job.on_finding, run_folder, job.workdir]


def exec_plan(plan: Plan, wrapper: list[str]) -> NoReturn:
    # Not in an argument or on disk, since the plan holds the environment.
    source = linux.memory_file(json.dumps(plan._asdict()).encode())
    command = [*wrapper, *lean_python("tachograph.recorder.main"), str(source)]
    os.execvp(command[0], command)
