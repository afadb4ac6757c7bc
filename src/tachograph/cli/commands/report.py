"""`tacho report`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from tachograph.cli import output_file
from tachograph.cli.arguments import add_no_logs, add_run
from tachograph.cli.terminal import printable
from tachograph.common.log import warn
from tachograph.common.units import format_size
from tachograph.dashboard.report import report_html
from tachograph.record import store


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="such as run.html; - is stdout")
    add_no_logs(parser)


def execute(arguments: Namespace) -> None:
    file = output_file.checked(arguments.output)
    run = store.find(arguments.run)
    page = report_html(run, logs=not arguments.no_logs).encode(errors="replace")
    with output_file.opened(file) as output:
        output.write(page)
    if file:
        message = f"wrote {run.name} to {file} ({format_size(len(page))})."
        if not arguments.no_logs:
            message += " It has the job's output and command: --no-logs leaves them out."
        warn(printable(message))
