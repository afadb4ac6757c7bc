"""The commands about stored runs."""

import sys
from enum import Enum
from pathlib import Path
from typing import Annotated, Optional

from typer import Argument, Option

from tachograph.errors import TachoError
from tachograph.units import parse_duration

Latest = Annotated[
    Optional[str],
    Argument(
        metavar="[RUN]", help="An id, a name or a run folder. The latest by default.", show_default=False
    ),
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


class Format(str, Enum):
    CSV = "csv"


def ls(as_json: Json = False) -> None:
    """List the runs, newest first."""
    from tachograph.cli import listing

    listing.show(as_json)


def why(run: Latest = None, as_json: Json = False) -> None:
    """Say why a run ended as it did, or how it is doing."""
    from tachograph.cli import verdict_text
    from tachograph.diagnosis.diagnose import diagnose
    from tachograph.record import store
    from tachograph.targets.runs import recordings_of

    found = store.find(run)
    verdict = diagnose(found, recordings_of(found))
    print(verdict_text.as_json(verdict) if as_json else verdict_text.in_full(verdict))


def logs(
    run: Latest = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until the job ends.")] = False,
) -> None:
    """Print a run's output: its stdout to stdout, and its stderr to stderr."""
    from tachograph.cli import replay
    from tachograph.record import store

    replay.show(store.find(run), follow)


def stop(
    run: Annotated[str, Argument(metavar="RUN")],
    grace: Annotated[str, Option(help="The time between SIGTERM and SIGKILL.", metavar="DURATION")] = "10s",
) -> None:
    """Stop a running job and all its processes."""
    from tachograph.record import store
    from tachograph.targets.runs import stop_run

    seconds, found = parse_duration(grace), store.find(run)
    outcome = "stopped" if stop_run(found, seconds) else "had already ended"
    print(f"tacho: {found.name} {outcome}", file=sys.stderr)


def rm(
    runs: Annotated[Optional[list[str]], Argument(metavar="[RUN]...", show_default=False)] = None,
    older_than: Annotated[
        Optional[str], Option(help="Remove every run that ended longer ago, such as 30d.", metavar="DURATION")
    ] = None,
) -> None:
    """Remove runs. A running one is never removed."""
    from tachograph.record import store

    if bool(runs) == (older_than is not None):
        raise TachoError(
            "name the runs to remove, or give --older-than, such as --older-than 30d, but not both"
        )
    chosen = (
        store.ended_before(parse_duration(older_than))
        if older_than is not None
        else map(store.find, runs or ())
    )
    for removed in store.remove(list(chosen)):
        print(f"tacho: removed {removed.name} ({removed.id})", file=sys.stderr)


def export(
    run: Latest = None,
    _format: Annotated[Format, Option("--format", case_sensitive=False)] = Format.CSV,
    everything: Annotated[bool, Option("--all", help="Every container metric, published or not.")] = False,
    output: Annotated[Optional[Path], Option("--output", "-o", help="Write here.", metavar="FILE")] = None,
) -> None:
    """Write a run's metrics for other tools."""
    from tachograph.export.csv_file import write_csv
    from tachograph.record import store

    recordings = store.find(run).recordings()
    if output is None:
        write_csv(recordings, sys.stdout, everything)
        return
    with output.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        write_csv(recordings, file, everything)
