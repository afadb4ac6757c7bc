"""The flags that `tacho run` and `tacho watch` share."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace

from tachograph.cli.arguments import duration
from tachograph.job.spec import DETAILED_VARIABLE
from tachograph.targets.base import Options


def add(parser: ArgumentParser) -> None:
    flag = parser.add_argument
    flag("--name", help="a name for the run")
    flag(
        "--detailed",
        action="store_true",
        default=os.environ.get(DETAILED_VARIABLE, "").strip().lower() in ("true", "1", "yes", "on"),
        help="publish 22 container metrics instead of 5",
    )
    flag(
        "--interval",
        type=duration,
        default=Options.interval,
        metavar="DURATION",
        help=f"the usual time between samples ({Options.interval:g}s)",
    )
    flag("--run-id", metavar="ID", help="record into this run, along with other recorders")
    flag("--on-exit", metavar="CMD", help="a shell command that gets the verdict as JSON on stdin")
    flag("--detach", action="store_true", help="go on in the background, and print the run's id")


def options(arguments: Namespace) -> Options:
    return Options(arguments.run_id, arguments.interval, arguments.detach, arguments.on_exit)
