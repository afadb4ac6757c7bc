"""What Slurm's variables say of the process that reads them: its place, its run and the run's name."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Mapping
from contextlib import suppress

from tachograph.job.spec import as_name
from tachograph.record import create, layout
from tachograph.record.home import make_folder, runs_folder
from tachograph.record.slurm import SlurmPlace

CLIENTS = ("srun", "sbatch", "salloc")  # the commands that only ask for work to be done elsewhere

_INTERACTIVE_STEP = "4294967290"
# What Slurm calls a job that nobody named, where that says nothing of the work.
_NO_NAMES = ("tacho", "bash", "sh", "interactive")


def place(env: Mapping[str, str], log: str | None = None) -> SlurmPlace | None:
    """None outside Slurm. A task cannot see its batch script's `log`, but may be told of it."""
    if (job := _number(env, "SLURM_JOB_ID")) is None:
        return None
    found = SlurmPlace(job, _number(env, "SLURM_RESTART_COUNT") or 0, log=log)
    if (array_task := _number(env, "SLURM_ARRAY_TASK_ID")) is not None:
        found = found._replace(array_job=_number(env, "SLURM_ARRAY_JOB_ID"), array_task=array_task)
    first_process = _number(env, "SLURM_TASK_PID")
    if (step := _number(env, "SLURM_STEP_ID")) is None:
        return found._replace(log=_stderr_file(first_process))
    return found._replace(
        step=step,
        task=_number(env, "SLURM_PROCID"),
        tasks=_number(env, "SLURM_STEP_NUM_TASKS"),
        is_whole_task=first_process == os.getpid(),
    )


def job_name(env: Mapping[str, str]) -> str | None:
    """The job's name, as a run may have it. In an interactive shell, each command gets a name of its own."""
    name = env.get("SLURM_JOB_NAME", "")
    return None if "SLURM_JOB_ID" not in env or name in _NO_NAMES or _is_interactive(env) else as_name(name)


def claim_run(env: Mapping[str, str], name: str | None) -> str | None:
    """The id of the run that this task shares with the others of its step, or None outside a step.

    A task may start one run after another. It joins the first of the step's that has this `name`, and that
    it has not been in. Links make both claims, since their creation is atomic even on NFS.
    """
    here = place(env)
    if here is None or here.step is None or _is_interactive(env):
        return None
    parts = ("slurm", env.get("SLURM_CLUSTER_NAME"), here.job, here.step, here.restarts)
    first = re.sub(r"[^\w.-]", "_", "-".join(str(part) for part in parts if part is not None))
    wanted = name or "-"
    for number in itertools.count(1):
        run_id = first if number == 1 else f"{first}.{number}"
        claims = os.path.join(runs_folder(), run_id, layout.TASKS)
        try:
            create.claim_run_folder(os.path.dirname(claims))
            make_folder(claims)
            with suppress(FileExistsError):
                os.symlink(wanted, f"{claims}/name")
            if os.readlink(f"{claims}/name") == wanted:
                with suppress(FileExistsError):
                    os.symlink("name", f"{claims}/{here.task}")
                    break
        except OSError:  # the recorder meets the same trouble, and reports it
            break
    return run_id


def _is_interactive(env: Mapping[str, str]) -> bool:
    return env.get("SLURM_STEP_ID") == _INTERACTIVE_STEP or "SLURM_PTY_PORT" in env


def _number(env: Mapping[str, str], variable: str) -> int | None:
    """Slurm's special ids, such as the interactive step's, have ten digits and count as none."""
    text = env.get(variable, "")
    return int(text) if re.fullmatch(r"[0-9]{1,9}", text) else None


def _stderr_file(pid: int | None) -> str | None:
    try:
        path = os.readlink(f"/proc/{pid}/fd/2")
    except OSError:
        return None
    return path if os.path.isfile(path) else None
