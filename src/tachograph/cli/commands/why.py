"""`tacho why`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from tachograph.cli import verdict_text
from tachograph.cli.arguments import add_json, add_no_logs, add_run
from tachograph.cli.verdict_markdown import as_markdown
from tachograph.diagnosis.diagnose import diagnosis_of
from tachograph.record import store
from tachograph.targets.runs import recordings_of


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    add_json(parser)
    parser.add_argument("--markdown", action="store_true", help="print one page to hand on")
    add_no_logs(parser)
    parser.set_defaults(refuse=parser.error)


def execute(arguments: Namespace) -> None:
    if arguments.json and arguments.markdown:
        arguments.refuse("--json can't go with --markdown")
    run = store.find(arguments.run)
    diagnosis = diagnosis_of(run, recordings_of(run), with_quotes=not arguments.no_logs)
    if arguments.json:
        print(verdict_text.as_json(diagnosis.verdict))
    elif arguments.markdown:
        print(as_markdown(diagnosis))
    else:
        print(verdict_text.in_full(diagnosis, arguments.run))
