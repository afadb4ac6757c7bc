"""`tacho stacks`."""

from __future__ import annotations

import json
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from tachograph.cli.arguments import add_json, add_run, duration, number
from tachograph.cli.terminal import printable
from tachograph.profiling import stack_text, stacks
from tachograph.profiling.on_demand import ProcessQuery, take_stacks


def add_arguments(parser: ArgumentParser) -> None:
    add_processes(parser)
    parser.add_argument("--at", type=duration, metavar="WHEN", help="a time into the run, such as 90s or 2h")
    add_json(parser)


def add_processes(parser: ArgumentParser) -> None:
    add_run(parser)
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--pid", type=_pid, metavar="P", help="only this process")
    which.add_argument("--rank", type=number(int, "a rank's number"), metavar="N", help="only this rank")
    which.add_argument(
        "--name", metavar="PATTERN", help="only processes with this in their name, role or script; may use *"
    )


def chosen_processes(arguments: Namespace) -> ProcessQuery:
    return ProcessQuery(arguments.run, arguments.pid, arguments.name, rank=arguments.rank)


def execute(arguments: Namespace) -> None:
    dumps = take_stacks(chosen_processes(arguments), arguments.at)
    if arguments.json:
        print(json.dumps(stacks.as_json(dumps), indent=2))
    else:
        print("\n".join(map(printable, stack_text.as_lines(dumps))))


def _pid(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 1 << 31:
        raise ArgumentTypeError(f"{text!r} is not a pid: give a positive number, or use --name")
    return int(text)
