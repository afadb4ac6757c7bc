"""Plans the recording of a command that only asks Slurm for work.

The tasks of srun are slurmstepd's children, on any node, so a recorder beside srun sees nothing of them.
Each gets a recorder of its own, in the same run. The one beside srun, the launcher, gives the verdict.
"""

from __future__ import annotations

import json
import os
import sys

from tachograph.common.errors import TachoError
from tachograph.common.log import warn
from tachograph.job.spec import as_name
from tachograph.recorder.plan import Plan
from tachograph.targets.local.lean_python import lean_python
from tachograph.targets.slurm import srun

_FOR_TASKS = (
    "run_folder",
    "name",
    "record",
    "collect",
    "heap",
    "stacks",
    "detailed",
    "interval",
    "on_finding",
    "stall_timeout",
    "tags",
)
_LIMITS = ("memory", "cpus", "shm", "gpus")  # they are for each task, as in `srun tacho run`

# A node may lack this Python, tacho or the store, and its task must run all the same. It is bash, because
# dash drops exported functions such as `module`, and -p keeps it from reading BASH_ENV.
_SHELL = ("/bin/bash", "-p", "-c")
_IF_POSSIBLE = """\
if "$1" -I -S -c 'import os, sys; [*map(os.stat, sys.argv[1:])]' "$2" "$3" </dev/null &>/dev/null
then shift 3; else shift $(($0 + 3)); [[ -z $(type -P -- "$1") && -f $1 ]] && set -- "./$1" "${@:2}"; fi
exec -- "$@"\
"""


def as_launcher(plan: Plan, is_named: bool) -> Plan:
    """The plan for the recorder beside srun, sbatch or salloc."""
    client = os.path.basename(plan.command[0])
    if client != "srun":
        warn(f"only {client} itself is recorded: put `tacho run` inside the job, before its program")
        return _without_sampling(plan, plan.command)
    try:
        command = srun.parse(plan.command, plan.env)
    except TachoError as error:
        warn(f"only srun itself is recorded, since {error}: put `tacho run` before each task's program")
        return _without_sampling(plan, plan.command)
    if not is_named and (name := as_name(command.job_name or "")):
        plan = plan._replace(name=name)
    fields = {name: getattr(plan, name) for name in (*_FOR_TASKS, *_LIMITS)}
    task = [
        *lean_python("tachograph.targets.slurm.task"),
        json.dumps([fields, (plan.slurm or {}).get("log")]),
    ]
    wrapper = [*_SHELL, _IF_POSSIBLE, str(len(task)), sys.executable, __file__, plan.run_folder, *task]
    for_srun = plan._replace(memory=None, cpus=None, shm=None, gpus=None)
    return _without_sampling(for_srun, command.under(wrapper, plan.env))


def _without_sampling(plan: Plan, launched: list[str]) -> Plan:
    """Slurm copies the environment to the nodes, so the heap sampler must stay out of it too."""
    return plan._replace(launched=launched, record=False, heap=False)
