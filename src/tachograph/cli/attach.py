"""Stands in for a job that runs detached on a target, as if it ran here."""

from __future__ import annotations

import signal
import sys
from collections import deque
from dataclasses import replace
from pathlib import Path

from tachograph.errors import TachoError
from tachograph.job.spec import Job
from tachograph.record.home import runs_folder
from tachograph.record.placement import Placement, placements_in
from tachograph.record.run import Run
from tachograph.recorder.detach import announce_run
from tachograph.recorder.plan import START_FAILED
from tachograph.recorder.voice import say
from tachograph.targets import start
from tachograph.targets.base import NotStarted, Options

_STATUS_UNKNOWN = 255  # as ssh has it
# Not SIGHUP: a closed terminal leaves the job running.
_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)


def launch(job: Job, options: Options) -> int:
    """Returns the exit code."""
    job, options = start.named(job, replace(options, is_followed=True))
    if sys.stdout.isatty():  # there it writes to a pipe, and Python would hold its lines back
        job = replace(job, env={"PYTHONUNBUFFERED": "1", **job.env})
    for number in (signal.SIGTERM, signal.SIGHUP):  # so that a target can clear up after itself
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _leave)
    folder = Path(runs_folder(), options.run_id or "")
    earlier = [placement.target for placement in placements_in(folder)]
    try:
        placement = start.launch(job, options)
    except (KeyboardInterrupt, SystemExit) as reason:
        if getattr(reason, "code", None) != 128 + signal.SIGHUP:
            _withdraw(folder, earlier)
        raise
    except NotStarted as error:
        if str(error):
            say(str(error))
        return START_FAILED
    if options.detach:
        announce_run(job.name or "", placement.run_id)
        return 0
    return _attend(placement)


def _leave(number: int, _: object) -> None:
    sys.exit(128 + number)


def _withdraw(folder: Path, earlier: list[str]) -> None:
    from tachograph.targets import runs

    try:
        if ours := [placement for placement in placements_in(folder) if placement.target not in earlier]:
            runs.withdraw(Run.open(folder), ours)
    except TachoError as error:
        say(f"the job may have started ({error}): see `tacho why {folder.name}`")


def _attend(placement: Placement) -> int:
    received: deque[int] = deque()
    last_signal = 0

    def receive(number: int, _: object) -> None:
        nonlocal last_signal
        last_signal = number
        received.append(number)

    for number in _PASSED_ON:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, receive)
    from tachograph.cli import verdict_text
    from tachograph.cli.following import Follower
    from tachograph.diagnosis.diagnose import diagnose
    from tachograph.targets import runs

    run = Run.open(placement.run_folder)
    try:
        Follower(run, [placement]).follow(received)
    except (TachoError, OSError) as error:
        say(
            f"cannot follow {run.name} any further ({error}). "
            f"The job is left as it is: see `tacho logs -f {run.id}` and `tacho stop {run.id}`."
        )
        if isinstance(error, BrokenPipeError):
            raise
        return _STATUS_UNKNOWN
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, _leave)
    verdict = diagnose(run, runs.recordings_of(run, refresh=False))
    try:
        runs.target_of(placement).fetch_outputs(placement)
    except (TachoError, OSError) as error:
        say(f"the outputs were not brought back ({error}): try `tacho fetch {run.id}`")
    print(verdict_text.after_run(verdict), file=sys.stderr, flush=True)
    if last_signal and (verdict.cause, verdict.exit_code) == ("stopped", START_FAILED):  # while it was queued
        return 128 + last_signal
    return _STATUS_UNKNOWN if verdict.exit_code is None else verdict.exit_code
