"""`tacho run`."""

from __future__ import annotations

from argparse import REMAINDER, ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import replace
from typing import Any, TypeVar

from tachograph.cli import launch, recording_flags
from tachograph.cli.arguments import duration, number, size
from tachograph.common.errors import TachoError
from tachograph.job.spec import Job

Part = TypeVar("Part")

_count = number(int, "a whole number")
_cores = number(float, "a number of cores, such as 0.5 or 8")
_gpu_count = number(int, "how many GPUs (CUDA_VISIBLE_DEVICES narrows which)")
_percent = number(lambda text: int(text.removesuffix("%")), "a whole percentage, such as 25")


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [-f FILE] [OPTIONS] -- COMMAND..."
    flag = parser.add_argument
    flag("-f", "--file", metavar="FILE", help="a job file, which the flags override")
    flag(
        "--target",
        action="append",
        metavar="T",
        help="local, docker, ssh://HOST, gce://PROJECT/ZONE/INSTANCE or k8s://CONTEXT/NAMESPACE; "
        "of several, the first with room is taken",
    )
    flag("--image", help="run in this container image")
    flag("--nodes", type=_count, metavar="N", help="run on this many Kubernetes nodes")
    flag("--memory", type=size, metavar="SIZE", help="a real memory limit, such as 32Gi")
    flag("--cpus", type=_cores, metavar="N", help="a real CPU quota, in cores")
    flag("--shm", type=size, metavar="SIZE", help="a private /dev/shm of this size")
    flag("--gpus", type=_gpu_count, metavar="N", help="take this many GPUs, whole unless a part is given")
    flag("--gpu-memory", type=_gpu_memory, metavar="SIZE", help="of each GPU; auto goes by earlier runs")
    flag("--gpu-compute", type=_percent, metavar="PERCENT", help="of each GPU")
    flag("--mps", action="store_const", const=True, help="have NVIDIA MPS enforce the share")
    flag("--wait", type=duration, metavar="DURATION", help="queue this long for GPUs")
    flag(
        "--env", type=_variable, action="append", default=[], metavar="K=V", help="set a variable for the job"
    )
    flag("--no-heap", action="store_const", const=False, dest="heap", help="do not sample who holds memory")
    flag(
        "--no-stacks",
        action="store_const",
        const=False,
        dest="stacks",
        help="do not sample where the time goes",
    )
    flag("--no-record", action="store_const", const=False, dest="record", help="keep only output and status")
    flag("--on-finding", metavar="CMD", help="a shell command that gets the verdict for each new finding")
    flag(
        "--stall-timeout",
        type=duration,
        metavar="DURATION",
        help="end the job after so long without progress",
    )
    flag("--retries", type=_count, metavar="N", help="run it again up to N times, where that can help")
    flag("--tag", action="append", default=[], help="a word by which `tacho ls --tag` finds the run")
    flag("--dry-run", action="store_true", help="print what the target would be sent, and contact nothing")
    recording_flags.add(parser)
    flag("command", nargs=REMAINDER, metavar="COMMAND", help="the job, with its own arguments")


def execute(arguments: Namespace) -> None:
    job, options = _job(arguments), replace(recording_flags.options(arguments), wait=arguments.wait)
    if job.retries and options.run_id:
        raise TachoError("--retries makes a run for each attempt, so it can't go with --run-id")
    if arguments.dry_run:
        print(launch.describe(job, options))
    else:
        launch.run_and_exit(job, options)


def _job(flags: Namespace) -> Job:
    """The job that the flags describe, on top of the job file's if there is one."""
    command = flags.command[1:] if flags.command[:1] == ["--"] else flags.command
    if flags.file is None:
        job = Job(command)
    else:
        from tachograph.job.file.loader import load  # YAML is slow to import

        job = load(flags.file, command or None)
    plain = ("name", "target", "image", "nodes", "mps", "record", "on_finding", "stall_timeout", "retries")
    amounts = ("memory", "cpus", "shm", "gpus", "gpu_memory", "gpu_compute")
    return _overridden(
        job,
        **{name: getattr(flags, name) for name in plain},
        tags=(*job.tags, *flags.tag),
        env=job.env | dict(flags.env),
        resources=_overridden(job.resources, **{name: getattr(flags, name) for name in amounts}),
        plugins=_overridden(
            job.plugins,
            collect_resources_detailed=flags.detailed or None,
            profile_memory=flags.heap,
            profile_stacks=flags.stacks,
        ),
    )


def _overridden(part: Part, **flags: Any) -> Part:
    """A copy of `part` with the value of each flag that was given."""
    return type(part)(**vars(part) | {name: value for name, value in flags.items() if value is not None})


def _gpu_memory(text: str) -> int | str:
    return "auto" if text.lower() == "auto" else size(text)


def _variable(assignment: str) -> tuple[str, str]:
    key, equals, value = assignment.partition("=")
    if not key or not equals:
        raise ArgumentTypeError(f"{assignment!r} is not K=V, as in EPOCHS=3")
    return key, value
