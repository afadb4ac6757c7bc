"""`tacho run` and `tacho watch`."""

import os
import sys
from typing import Annotated, Optional

from typer import Argument, Option

from tachograph.errors import TachoError
from tachograph.job.spec import DETAILED_VARIABLE, Job, Plugins, Resources
from tachograph.targets import local, systemd
from tachograph.units import parse_duration, parse_size

Name = Annotated[Optional[str], Option(help="A name for the run.", metavar="NAME")]
Detailed = Annotated[bool, Option("--detailed", help="Publish 22 container metrics instead of 5.")]
Interval = Annotated[str, Option(help="The usual time between samples.", metavar="DURATION")]
RunId = Annotated[
    Optional[str], Option(help="Record into this run, along with other recorders.", metavar="ID")
]
OnExit = Annotated[
    Optional[str], Option(help="A shell command that gets the verdict as JSON on stdin.", metavar="CMD")
]
Detach = Annotated[bool, Option("--detach", help="Go on in the background, and print the run's id.")]


def run(
    command: Annotated[Optional[list[str]], Argument(metavar="-- COMMAND...", show_default=False)] = None,
    name: Name = None,
    memory: Annotated[
        Optional[str], Option(help="A real memory limit, such as 32Gi.", metavar="SIZE")
    ] = None,
    cpus: Annotated[Optional[float], Option(help="A real CPU quota, in cores.", metavar="N")] = None,
    shm: Annotated[Optional[str], Option(help="A private /dev/shm of this size.", metavar="SIZE")] = None,
    env: Annotated[Optional[list[str]], Option(help="Set a variable for the job.", metavar="K=V")] = None,
    detailed: Detailed = False,
    no_record: Annotated[
        bool, Option("--no-record", help="Keep only the output and the exit status.")
    ] = False,
    interval: Interval = "1s",
    run_id: RunId = None,
    on_exit: OnExit = None,
    detach: Detach = False,
) -> None:
    """Run a job and record it. Exits as the job did, or with 125 if it could not start."""
    job = Job(
        command=tuple(command or ()),
        name=name,
        env=dict(map(_variable, env or ())),
        resources=Resources(_size("--memory", memory), cpus, _size("--shm", shm)),
        plugins=Plugins(collect_resources_detailed=_is_detailed(detailed)),
        record=not no_record,
    )
    options = _options(run_id, interval, detach, on_exit)
    for risk in systemd.logout_risks(os.getuid(), has_own_shm=shm is not None) if detach else ():
        print(f"tacho: {risk}", file=sys.stderr, flush=True)
    local.become_recorder(job, options)


def watch(
    pid: Annotated[int, Argument(metavar="PID")],
    name: Name = None,
    detailed: Detailed = False,
    interval: Interval = "1s",
    run_id: RunId = None,
    on_exit: OnExit = None,
    detach: Detach = False,
) -> None:
    """Record a process that is already running, with its descendants. Ctrl-C leaves it running."""
    local.become_watcher(pid, name, _is_detailed(detailed), _options(run_id, interval, detach, on_exit))


def _options(run_id: Optional[str], interval: str, detach: bool, on_exit: Optional[str]) -> local.Options:
    if sys.platform != "linux":
        raise TachoError("recording needs Linux: run tacho on the machine where the job will run")
    return local.Options("tachograph.cli.conclusion", run_id, parse_duration(interval), detach, on_exit)


def _is_detailed(flag: bool) -> bool:
    return flag or os.environ.get(DETAILED_VARIABLE, "").strip().lower() in ("true", "1", "yes", "on")


def _size(flag: str, text: Optional[str]) -> Optional[int]:
    try:
        return None if text is None else parse_size(text)
    except TachoError as error:
        raise TachoError(f"{flag}: {error}") from None


def _variable(assignment: str) -> tuple[str, str]:
    key, equals, value = assignment.partition("=")
    if not key or not equals:
        raise TachoError(f"--env {assignment!r} is not K=V: write it as in --env EPOCHS=3")
    return key, value
