"""`tacho ls`."""

from __future__ import annotations

import json
import shlex
import sys
import time
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from tachograph.cli import run_groups
from tachograph.cli.arguments import add_json, duration, number
from tachograph.cli.terminal import print_table
from tachograph.common.units import format_duration, format_size
from tachograph.dashboard.row_cache import Row, RowCache
from tachograph.record.run import StoredRun

if TYPE_CHECKING:
    from tachograph.dashboard.overview import RunRow

_HEADINGS = "ID NAME USER STARTED TIME CAUSE EXIT PEAK GPU-HOURS TARGET TAGS COMMAND"
_MAX_COMMAND_CHARACTERS = 50


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--limit", type=number(_count, "a number above 0"), metavar="N", help="the newest N")
    parser.add_argument("--since", type=duration, metavar="DURATION", help="started within that time, as 7d")
    for flag, about in (("cause", "with this cause"), ("user", "of this user"), ("tag", "with this tag")):
        parser.add_argument(f"--{flag}", action="append", default=[], help=f"{about}; may be repeated")
    parser.add_argument("--by", choices=run_groups.KEYS, help="one row of totals for each")
    add_json(parser)
    parser.set_defaults(refuse=parser.error)


def execute(arguments: Namespace) -> None:
    every = RowCache().rows(_judge, lambda error: print(f"tacho: skipped a run: {error}", file=sys.stderr))
    rows = [row for row in every if _is_wanted(row, arguments)][: arguments.limit]
    if set(arguments.cause) - {row["cause"] for row in rows}:
        _check_causes(arguments)
    if arguments.json:
        # One line for each, since Python's indenting encoder is ten times slower.
        found = run_groups.totals(rows, arguments.by) if arguments.by else rows
        print("[" + ",\n ".join(map(json.dumps, found)) + "]")
    elif not every:
        print("tacho: no runs yet. Start one with `tacho run -- COMMAND`.", file=sys.stderr)
    elif not rows:
        print("tacho: no run matches. `tacho ls` lists them all.", file=sys.stderr)
    elif arguments.by:
        print_table(run_groups.table(rows, arguments.by))
    else:
        columns = zip(_HEADINGS.split(), *map(_cells, rows))
        print_table(list(zip(*(column for column in columns if any(column[1:])))))


def _count(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def _judge(run: StoredRun) -> RunRow:
    # The rules take longer to import than a list of known runs does to print.
    from tachograph.dashboard.overview import overview
    from tachograph.targets.runs import recordings_of

    return overview(run, recordings_of(run)).run


def _is_wanted(row: Row, wanted: Namespace) -> bool:
    return (
        (wanted.since is None or row["started_at"] >= time.time() - wanted.since)
        and (not wanted.cause or row["cause"] in wanted.cause)
        and (not wanted.user or row["user"] in wanted.user)
        and all(tag in row["tags"] for tag in wanted.tag)
    )


def _check_causes(arguments: Namespace) -> None:
    """A misspelt cause must not read as "that never happened"."""
    from tachograph.diagnosis.diagnose import CAUSES

    for cause in set(arguments.cause) - set(CAUSES):
        arguments.refuse(f"{cause!r} is not a cause: choose from {', '.join(CAUSES)}")


def _state(row: Row) -> str:
    if row["out_of_reach"]:
        return "out of reach"
    if row["hides_a_kill"]:
        return "ok, after a kill"
    if row["hung"]:
        return "hung"
    if row["queued"]:
        return "queued"
    return "starting" if row["cause"] == "running" and not row["nodes"] else str(row["cause"])


def _cells(row: Row) -> tuple[str, ...]:
    command, peak = shlex.join(row["command"]), row["peak"]
    sizes = (peak["memory"], peak["memory"] and peak["memory_limit"])
    return (
        row["id"],
        row["name"] + (f" (attempt {row['attempt']})" if row["attempt"] > 1 else ""),
        row["user"],
        time.strftime("%Y-%m-%d %H:%M", time.localtime(row["started_at"])),
        format_duration(row["duration"]),
        _state(row),
        "-" if row["exit_code"] is None else str(row["exit_code"]),
        " / ".join(format_size(size) for size in sizes if size) or "-",
        run_groups.hours(row["gpu_hours"]) if row["gpu_hours"] else "",
        row["target"],
        ",".join(row["tags"]),
        command if len(command) <= _MAX_COMMAND_CHARACTERS else command[: _MAX_COMMAND_CHARACTERS - 1] + "…",
    )
