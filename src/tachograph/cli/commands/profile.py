"""`tacho profile`."""

from __future__ import annotations

import math
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path

from tachograph.cli import output_file
from tachograph.cli.arguments import add_json, duration
from tachograph.cli.commands.stacks import add_processes, chosen_processes
from tachograph.cli.terminal import printable
from tachograph.common.log import warn
from tachograph.common.units import DAY
from tachograph.profiling import table
from tachograph.profiling.flame_graph import as_html
from tachograph.profiling.gpu_profile import gpu_profile
from tachograph.profiling.json_file import as_json
from tachograph.profiling.on_demand import WatchOptions, take_profile
from tachograph.profiling.pprof import as_pprof
from tachograph.profiling.recorded import Moment, recorded_profile
from tachograph.profiling.report import ProfileReport
from tachograph.profiling.time_profile import time_profile

_FORMATS: dict[str, Callable[[ProfileReport], str | bytes]] = {
    "table": lambda profile: "\n".join(map(printable, table.as_lines(profile))) + "\n",
    "json": lambda profile: as_json(profile) + "\n",
    "html": as_html,
    "pprof": as_pprof,
}
_SUFFIXES = {".txt": "table", ".json": "json", ".html": "html", ".pprof": "pprof", ".gz": "pprof"}


def add_arguments(parser: ArgumentParser) -> None:
    add_processes(parser)
    past = parser.add_argument_group(
        "from the record (WHEN is peak, end, or a time into the run such as 90s)"
    )
    past.add_argument("--at", type=_moment, metavar="WHEN", help="what was held then (default: now, or peak)")
    past.add_argument("--since", type=_moment, metavar="WHEN", help="what grew from then to --at, or the end")
    past.add_argument("--gpu", action="store_true", help="GPU memory, as PyTorch's allocator counted it")
    past.add_argument("--time", action="store_true", help="where the time went, from --since to --at")
    past.add_argument("--all-threads", action="store_true", help="with --time, not only the main ones")
    live = parser.add_argument_group("by watching a live process")
    live.add_argument("--duration", type=_window, help="all that it allocates in this time (10s)")
    live.add_argument("--leaks", action="store_true", help="only what it has not freed by the end")
    live.add_argument(
        "--exact", action="store_true", help="trace every allocation with memray, which slows it"
    )
    live.add_argument("--native", action="store_true", help="with --exact, show C and C++ frames too")
    output = parser.add_argument_group("output")
    output.add_argument("--format", type=str.lower, choices=list(_FORMATS), help="default: by FILE's ending")
    output.add_argument("-o", "--output", metavar="FILE", help="write here, such as flame.html or heap.pb.gz")
    add_json(parser)
    parser.set_defaults(refuse=parser.error)


def execute(arguments: Namespace) -> None:
    # All that can be refused is refused first, so that no time spent watching is lost.
    watches = arguments.duration is not None or arguments.leaks or arguments.exact
    reads_record = arguments.at is not None or arguments.since is not None
    if arguments.native and not arguments.exact:
        arguments.refuse("--native needs --exact")
    if watches and reads_record:
        arguments.refuse(
            "--at and --since read the record, so they can't go with --duration, --leaks or --exact"
        )
    if arguments.time and (watches or "peak" in (arguments.at, arguments.since) or arguments.since == "end"):
        arguments.refuse(
            "--time reads a stretch of the record: give only --since and --at, as times such as 90s"
        )
    if arguments.gpu and (watches or arguments.time):
        arguments.refuse("--gpu reads the record, so it can't go with --time, --duration, --leaks or --exact")
    if arguments.all_threads and not arguments.time:
        arguments.refuse("--all-threads needs --time")
    file = output_file.checked(arguments.output)
    render = _FORMATS[_format(arguments, file)]

    query = chosen_processes(arguments)
    if arguments.time:
        end = math.inf if arguments.at in (None, "end") else arguments.at
        profile = time_profile(query.select(), arguments.since or 0, end, arguments.all_threads)
    elif arguments.gpu:
        profile = gpu_profile(query.select(), arguments.at, arguments.since)
    elif reads_record:
        at: Moment = "end" if arguments.at is None else arguments.at
        profile = recorded_profile(query.select(), at, arguments.since)
    else:
        seconds = arguments.duration or WatchOptions.seconds
        window = WatchOptions(seconds, arguments.leaks, arguments.exact, arguments.native)
        profile = take_profile(query, window if watches else None, _tell)
    content = render(profile)
    with output_file.opened(file) as output:
        output.write(content if isinstance(content, bytes) else content.encode(errors="backslashreplace"))
    if file:
        _tell(f"wrote {file}: {profile.summary}")


def _format(arguments: Namespace, file: Path | None) -> str:
    if arguments.json and arguments.format not in (None, "json"):
        arguments.refuse(f"--json can't go with --format {arguments.format}")
    implied = _SUFFIXES.get(file.suffix.lower()) if file else "table"
    chosen: str = "json" if arguments.json else arguments.format or implied or ""
    if not chosen:
        arguments.refuse(f"{arguments.output!r} names no format: end it in .html or .pb.gz, or add --format")
    if chosen in ("html", "pprof") and file is None and sys.stdout.isatty():
        arguments.refuse(f"{chosen} is not for a terminal: add -o FILE")
    return chosen


def _moment(text: str) -> Moment:
    if text == "peak":
        return "peak"
    if text == "end":
        return "end"
    try:
        return duration(text)
    except ArgumentTypeError:
        raise ArgumentTypeError(f"{text!r} is not peak, end, or a time into the run such as 90s") from None


def _window(text: str) -> float:
    seconds = duration(text)
    if not 0 < seconds <= DAY:
        raise ArgumentTypeError(f"{text!r} is out of range: give more than 0s, and at most 1d")
    return seconds


def _tell(text: str) -> None:
    warn(printable(text))
