"""`tacho why`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from tachograph.cli import verdict_text
from tachograph.cli.arguments import add_json, add_run
from tachograph.diagnosis.diagnose import diagnosis_of
from tachograph.record import store
from tachograph.targets.runs import recordings_of


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    add_json(parser)


def execute(arguments: Namespace) -> None:
    run = store.find(arguments.run)
    diagnosis = diagnosis_of(run, recordings_of(run))
    if arguments.json:
        print(verdict_text.as_json(diagnosis.verdict))
    else:
        print(verdict_text.in_full(diagnosis, arguments.run))
