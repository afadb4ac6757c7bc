"""`tacho rm`."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace

from tachograph.cli.arguments import duration
from tachograph.errors import TachoError
from tachograph.record import store
from tachograph.targets import runs


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("runs", nargs="*", metavar="RUN", help="an id, a name or a run folder")
    parser.add_argument(
        "--older-than", type=duration, metavar="DURATION", help="every run that ended longer ago"
    )
    parser.add_argument("--force", action="store_true", help="even if its target is out of reach")


def execute(arguments: Namespace) -> None:
    age = arguments.older_than
    if bool(arguments.runs) == (age is not None):
        raise TachoError("either name the runs to remove, or give an age, as in --older-than 30d")
    chosen = map(store.find, arguments.runs) if age is None else runs.ended_before(age)
    for removed in runs.remove(list(chosen), arguments.force):
        print(f"tacho: removed {removed.name} ({removed.id})", file=sys.stderr)
