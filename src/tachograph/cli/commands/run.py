"""`tacho run`."""

from __future__ import annotations

import os
import sys
from argparse import REMAINDER, ArgumentParser, ArgumentTypeError, Namespace

from tachograph.cli import recording_flags
from tachograph.cli.arguments import size
from tachograph.job.spec import Job, Plugins, Resources
from tachograph.targets import local, systemd


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] -- COMMAND..."
    flag = parser.add_argument
    flag("--memory", type=size, metavar="SIZE", help="a real memory limit, such as 32Gi")
    flag("--cpus", type=float, metavar="N", help="a real CPU quota, in cores")
    flag("--shm", type=size, metavar="SIZE", help="a private /dev/shm of this size")
    flag(
        "--env", type=_variable, action="append", default=[], metavar="K=V", help="set a variable for the job"
    )
    flag("--no-heap", action="store_true", help="do not sample which lines hold memory")
    flag("--no-record", action="store_true", help="keep only the output and the exit status")
    recording_flags.add(parser)
    flag("command", nargs=REMAINDER, metavar="COMMAND", help="the job, with its own arguments")


def execute(arguments: Namespace) -> None:
    command = arguments.command
    job = Job(
        command=tuple(command[1:] if command[:1] == ["--"] else command),
        name=arguments.name,
        env=dict(arguments.env),
        resources=Resources(arguments.memory, arguments.cpus, arguments.shm),
        plugins=Plugins(collect_resources_detailed=arguments.detailed, profile_memory=not arguments.no_heap),
        record=not arguments.no_record,
    )
    options = recording_flags.options(arguments)
    if options.detach:
        for risk in systemd.logout_risks(os.getuid(), has_own_shm=job.resources.shm is not None):
            print(f"tacho: {risk}", file=sys.stderr, flush=True)
    local.become_recorder(job, options)


def _variable(assignment: str) -> tuple[str, str]:
    key, equals, value = assignment.partition("=")
    if not key or not equals:
        raise ArgumentTypeError(f"{assignment!r} is not K=V, as in EPOCHS=3")
    return key, value
