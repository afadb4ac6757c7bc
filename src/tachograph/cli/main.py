"""The list of commands, and the one place where an error becomes a message and an exit code."""

from __future__ import annotations

import sys

import typer

from tachograph.cli import launching, machine, runs
from tachograph.errors import TachoError
from tachograph.recorder.plan import START_FAILED

app = typer.Typer(
    help="Run an ML job, record what it uses, and learn why it died or crawled.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
# Everything from the job's command on is the job's, with or without `--`.
app.command(context_settings={"allow_interspersed_args": False})(launching.run)
for command in (launching.watch, runs.ls, runs.why, runs.logs, runs.stop, runs.rm, runs.export):
    app.command()(command)
app.command()(machine.doctor)
app.command()(machine.demo)


def main() -> None:
    # `tacho run` passes the job's exit code on, so its own failures must not look like the job's.
    is_run = sys.argv[1:2] == ["run"]
    try:
        app(prog_name="tacho")
    except (TachoError, OSError) as error:
        print(f"tacho: {error}", file=sys.stderr)
        sys.exit(START_FAILED if is_run else 1)
    except SystemExit as leaving:
        if is_run and leaving.code:
            sys.exit(START_FAILED)
        raise
