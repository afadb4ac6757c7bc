"""`tacho stacks`."""

from __future__ import annotations

import json
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from tachograph.cli.arguments import add_json, add_run
from tachograph.cli.verdict_text import printable
from tachograph.profiling import stacks
from tachograph.profiling.on_demand import ProcessQuery, take_stacks


def add_arguments(parser: ArgumentParser) -> None:
    add_processes(parser)
    add_json(parser)


def add_processes(parser: ArgumentParser) -> None:
    add_run(parser)
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--pid", type=_pid, metavar="P", help="only this process")
    which.add_argument(
        "--name", metavar="PATTERN", help="only processes with this in their name, role or script; may use *"
    )


def execute(arguments: Namespace) -> None:
    dumps = take_stacks(ProcessQuery(arguments.run, arguments.pid, arguments.name))
    if arguments.json:
        print(json.dumps(stacks.as_json(dumps), indent=2))
    else:
        print("\n".join(map(printable, stacks.as_lines(dumps))))


def _pid(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 1 << 31:
        raise ArgumentTypeError(f"{text!r} is not a pid: give a positive number, or use --name")
    return int(text)
