"""`tacho why`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from tachograph.cli import verdict_text
from tachograph.cli.arguments import add_json, add_run
from tachograph.diagnosis.diagnose import diagnose
from tachograph.record import store
from tachograph.targets.runs import recordings_of


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    add_json(parser)


def execute(arguments: Namespace) -> None:
    run = store.find(arguments.run)
    verdict = diagnose(run, recordings_of(run))
    print(verdict_text.as_json(verdict) if arguments.json else verdict_text.in_full(verdict, arguments.run))
