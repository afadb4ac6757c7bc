"""`tacho diff`."""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from tachograph.cli import verdict_text
from tachograph.cli.arguments import add_json
from tachograph.diagnosis.diff import Side, diff, sections_of
from tachograph.record import store
from tachograph.targets.runs import recordings_of


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("before", metavar="RUN", help="the earlier run, or the one that worked")
    parser.add_argument("after", metavar="RUN", help="the run to explain")
    add_json(parser)
    parser.set_defaults(refuse=parser.error)


def execute(arguments: Namespace) -> None:
    runs = store.find(arguments.before), store.find(arguments.after)
    if runs[0].folder.resolve() == runs[1].folder.resolve():
        arguments.refuse(f"both are run {runs[0].id}, since a name means its latest run: give the other's id")
    found = diff(*(Side(run, recordings_of(run)) for run in runs))
    print(
        json.dumps(asdict(found), indent=2) if arguments.json else verdict_text.laid_out(sections_of(found))
    )
