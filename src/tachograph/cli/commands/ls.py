"""`tacho ls`."""

from __future__ import annotations

import json
import shlex
import sys
import time
from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from tachograph.cli.arguments import add_json
from tachograph.cli.verdict_text import printable
from tachograph.common.errors import TachoError
from tachograph.common.units import format_duration, format_size
from tachograph.dashboard.overview import RunRow, overview
from tachograph.record import store
from tachograph.targets.runs import recordings_of

_HEADINGS = ("ID", "NAME", "STARTED", "TIME", "CAUSE", "EXIT", "PEAK", "TARGET", "COMMAND")
_MAX_COMMAND_CHARACTERS = 50


def add_arguments(parser: ArgumentParser) -> None:
    add_json(parser)


def execute(arguments: Namespace) -> None:
    rows = []
    for run in reversed(store.all_runs(_skip)):
        try:
            rows.append(overview(run, recordings_of(run)).run)
        except (TachoError, OSError) as error:
            _skip(error)
    if arguments.json:
        print(json.dumps(list(map(asdict, rows)), indent=2))
    elif rows:
        print_table([_HEADINGS, *map(_cells, rows)])
    else:
        print("tacho: no runs yet. Start one with `tacho run -- COMMAND`.", file=sys.stderr)


def print_table(rows: list[tuple[str, ...]]) -> None:
    rows = [tuple(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip())


def _skip(error: Exception) -> None:
    print(f"tacho: skipped a run: {error}", file=sys.stderr)


def _state(row: RunRow) -> str:
    if row.out_of_reach:
        return "out of reach"
    if row.hides_a_kill:
        return "ok, after a kill"
    if row.queued:
        return "queued"
    return "starting" if row.cause == "running" and not row.nodes else row.cause


def _cells(row: RunRow) -> tuple[str, ...]:
    command = shlex.join(row.command)
    sizes = (row.peak.memory, row.peak.memory and row.peak.memory_limit)
    return (
        row.id,
        row.name,
        time.strftime("%Y-%m-%d %H:%M", time.localtime(row.started_at)),
        format_duration(row.duration),
        _state(row),
        "-" if row.exit_code is None else str(row.exit_code),
        " / ".join(format_size(size) for size in sizes if size) or "-",
        row.target,
        command if len(command) <= _MAX_COMMAND_CHARACTERS else command[: _MAX_COMMAND_CHARACTERS - 1] + "…",
    )
