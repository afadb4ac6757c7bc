"""`tacho watch`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from tachograph.cli import recording_flags
from tachograph.targets.local import exec_recorder


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("pid", type=int, metavar="PID", help="the process to record, with its descendants")
    recording_flags.add(parser)


def execute(arguments: Namespace) -> None:
    exec_recorder.become_watcher(
        arguments.pid, arguments.name, arguments.detailed, recording_flags.options(arguments)
    )
