"""`tacho rm`."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace

from tachograph.cli.arguments import duration
from tachograph.record import store
from tachograph.targets import runs


def add_arguments(parser: ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("runs", nargs="*", default=[], metavar="RUN", help="an id, a name or a run folder")
    which.add_argument(
        "--older-than", type=duration, metavar="DURATION", help="every run that ended longer ago"
    )
    parser.add_argument("--force", action="store_true", help="even if its target is out of reach")


def execute(arguments: Namespace) -> None:
    age = arguments.older_than
    chosen = map(store.find, arguments.runs) if age is None else runs.ended_before(age)
    for removed in runs.remove(list(chosen), arguments.force):
        print(f"tacho: removed {removed.name} ({removed.id})", file=sys.stderr)
