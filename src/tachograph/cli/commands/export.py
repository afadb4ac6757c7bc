"""`tacho export`."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tachograph.cli import output_file
from tachograph.cli.arguments import add_run
from tachograph.common.errors import TachoError
from tachograph.common.log import warn
from tachograph.export.perfetto import write_perfetto
from tachograph.export.tabular import write_csv, write_parquet
from tachograph.export.trackers import to_mlflow, to_wandb
from tachograph.record import store
from tachograph.targets.runs import recordings_of

_FORMATS_BY_SUFFIX = {".csv": "csv", ".parquet": "parquet", ".json": "perfetto"}
_TRACKERS = {"mlflow": "RUN_ID", "wandb": "ENTITY/PROJECT/ID"}


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument(
        "--format",
        type=str.lower,
        choices=[*_FORMATS_BY_SUFFIX.values(), *_TRACKERS],
        help="default: as FILE's name ends (.csv, .parquet, or .json for perfetto); csv for stdout",
    )
    parser.add_argument("--all", action="store_true", help="every container metric, published or not")
    parser.add_argument("-o", "--output", metavar="FILE", help="write here, and not to stdout")
    parser.add_argument("--to", metavar="THEIR_RUN", help="MLflow's run id, or W&B's ENTITY/PROJECT/ID")


def execute(arguments: Namespace) -> None:
    suffix = Path(arguments.output or "").suffix.lower()
    chosen = arguments.format or _FORMATS_BY_SUFFIX.get(suffix or ".csv")
    if chosen is None:
        raise TachoError(
            f"no format ends in {suffix}: end the name in {', '.join(_FORMATS_BY_SUFFIX)}, or give --format"
        )
    if chosen in _TRACKERS:
        _send(chosen, arguments)
    else:
        _write(chosen, arguments)


def _send(tracker: str, arguments: Namespace) -> None:
    if not arguments.to:
        raise TachoError(f"say which run of {tracker} to add to: --to {_TRACKERS[tracker]}")
    if arguments.output or arguments.all:
        raise TachoError(f"{tracker} gets the published metrics, and no file: leave out -o and --all")
    run = store.find(arguments.run)
    send = to_mlflow if tracker == "mlflow" else to_wandb
    warn(send(run, recordings_of(run), arguments.to))


def _write(kind: str, arguments: Namespace) -> None:
    file = output_file.checked(arguments.output)
    if arguments.to:
        raise TachoError("--to names a run of another tool: add --format mlflow or --format wandb")
    if kind == "parquet" and not file and sys.stdout.isatty():
        raise TachoError("Parquet is not text: name a file with -o")
    run = store.find(arguments.run)
    recordings = recordings_of(run)
    with output_file.opened(file) as output:
        if kind == "perfetto":
            write_perfetto(run, recordings, output, arguments.all)
        elif kind == "parquet":
            write_parquet(recordings, output, arguments.all)
        else:
            write_csv(recordings, output, arguments.all)
