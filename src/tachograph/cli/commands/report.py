"""`tacho report`."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tachograph.cli.arguments import add_run
from tachograph.cli.verdict_text import printable
from tachograph.dashboard.report import report_html
from tachograph.errors import TachoError
from tachograph.record import store
from tachograph.units import format_size


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="such as run.html; - is stdout")
    parser.add_argument(
        "--no-logs", action="store_true", help="leave out the output and command lines, which may hold tokens"
    )


def execute(arguments: Namespace) -> None:
    page = report_html(store.find(arguments.run), logs=not arguments.no_logs).encode(errors="replace")
    if arguments.output == "-":
        sys.stdout.buffer.write(page)
        return
    try:
        Path(arguments.output).write_bytes(page)
    except OSError as error:
        raise TachoError(
            f"cannot write {arguments.output!r} ({error.strerror}): give -o another file"
        ) from None
    caution = "" if arguments.no_logs else " It has the job's output and command: --no-logs leaves them out."
    print(printable(f"tacho: wrote {arguments.output} ({format_size(len(page))}).{caution}"), file=sys.stderr)
