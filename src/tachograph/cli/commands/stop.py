"""`tacho stop`."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace

from tachograph.cli.arguments import duration
from tachograph.record import attempts, store
from tachograph.record.run import StoredRun
from tachograph.targets.runs import check_none_is_left, stop_run

_GRACE_SECONDS = 10.0


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="an id, a name, a run folder or a Slurm job")
    parser.add_argument(
        "--grace",
        type=duration,
        default=_GRACE_SECONDS,
        metavar="DURATION",
        help=f"from SIGTERM to SIGKILL ({_GRACE_SECONDS:g}s)",
    )


def execute(arguments: Namespace) -> None:
    run = StoredRun.open(attempts.last_of(store.find(arguments.run).folder))
    outcome = "stopped" if stop_run(run, arguments.grace) else "had already ended"
    check_none_is_left(run)
    print(f"tacho: {run.name} {outcome}", file=sys.stderr)
