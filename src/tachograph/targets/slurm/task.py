"""What each task of `tacho run -- srun` starts as. Its arguments are the launcher's JSON, and the program."""

from __future__ import annotations

import errno
import json
import os
import shutil
import sys

from tachograph.common.log import warn
from tachograph.recorder.plan import Plan
from tachograph.targets.local import exec_recorder
from tachograph.targets.local.lean_python import lean_python
from tachograph.targets.slurm import environment


def main() -> None:
    (fields, log), (program, *arguments) = json.loads(sys.argv[1]), sys.argv[2:]
    env = exec_recorder.inherited_environment()
    place = environment.place(env, log)
    # The launcher gives the verdict. It may be killed first, so one task asks Slurm while Slurm remembers.
    is_first = place is not None and place.task == 0
    plan = Plan(
        command=[_as_slurm_finds(program, env), *arguments],
        env=env,
        after=lean_python("tachograph.targets.slurm.task_conclusion", "Slurm was not asked")
        if is_first
        else [],
        slurm=place._asdict() if place else None,
        dies_as_the_job=True,
        **fields,
    )
    exec_recorder.exec_plan(plan, [])


def _as_slurm_finds(program: str, env: dict[str, str]) -> str:
    """Slurm looks on the PATH and then in the working folder, and exits with the errno if that fails."""
    if shutil.which(program, path=env.get("PATH", "")):
        return program
    if shutil.which(f"./{program}"):
        return f"./{program}"
    code = errno.EACCES if os.path.exists(program) else errno.ENOENT
    warn(f"cannot start {program!r} on {os.uname().nodename}: {os.strerror(code)}")
    sys.exit(code)
