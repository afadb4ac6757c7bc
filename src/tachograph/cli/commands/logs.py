"""`tacho logs`."""

from __future__ import annotations

import time
from argparse import ArgumentParser, Namespace
from contextlib import suppress

from tachograph.cli.arguments import add_run
from tachograph.cli.following import Follower
from tachograph.common.errors import TachoError
from tachograph.common.log import warn
from tachograph.record import launchers, store
from tachograph.record.events import JobStarted
from tachograph.record.run import StoredRun
from tachograph.targets import runs

_POLL_SECONDS = 0.1


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("-f", "--follow", action="store_true", help="go on until the job ends")


def execute(arguments: Namespace) -> None:
    run = store.find(arguments.run)
    while arguments.follow and launchers.pids(run.folder) and not _has_started(run):
        time.sleep(_POLL_SECONDS)
    recordings = run.recordings()
    if recordings and all(recording.metadata["watching"] for recording in recordings):
        raise TachoError(f"{run.name} has no output: `tacho watch` leaves a process's output where it is")
    follower = Follower(run)
    follower.print_news()
    if arguments.follow:
        follower.follow()
        for placement in run.placements():
            if placement.state.get("outputs") and not placement.state.get("has_last_outputs"):
                runs.target_of(placement).fetch_outputs(placement)
        return
    for placement in runs.unfinished(run):
        try:
            runs.pull(placement)
        except TachoError as error:
            warn(f"there may be more, but {error}")
    follower.print_news()


def _has_started(run: StoredRun) -> bool:
    with suppress(FileNotFoundError):  # of several targets, each that refuses leaves a record for a moment
        return any(recording.first(JobStarted) for recording in run.recordings())
    return False
