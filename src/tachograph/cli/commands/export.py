"""`tacho export`."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace

from tachograph.cli.arguments import add_run
from tachograph.export.csv_file import write_csv
from tachograph.record import store


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--format", type=str.lower, choices=["csv"], default="csv")
    parser.add_argument("--all", action="store_true", help="every container metric, published or not")
    parser.add_argument("-o", "--output", metavar="FILE", help="write here, and not to stdout")


def execute(arguments: Namespace) -> None:
    recordings = store.find(arguments.run).recordings()
    if arguments.output in (None, "-"):
        write_csv(recordings, sys.stdout, arguments.all)
        return
    with open(arguments.output, "w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        write_csv(recordings, file, arguments.all)
