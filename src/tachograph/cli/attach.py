"""Stands in for a job that runs detached on a target, as if it ran here."""

from __future__ import annotations

import os
import signal
import sys
from collections import deque
from contextlib import suppress
from dataclasses import replace

from tachograph.common.errors import START_FAILED_CODE, TachoError, exit_code_for
from tachograph.common.log import warn
from tachograph.gpus.state import user_name
from tachograph.job.spec import Job
from tachograph.record import provenance
from tachograph.record.placement import Placement
from tachograph.record.run import StoredRun
from tachograph.recorder.detach import announce_run
from tachograph.recorder.finding_checks import FindingChecks, FindingHook
from tachograph.system import git
from tachograph.targets import addresses, start
from tachograph.targets.base import NotStarted, Options
from tachograph.targets.local.exec_recorder import finding_hook

_STATUS_UNKNOWN = 255  # as ssh has it
# Not SIGHUP: a closed terminal leaves the job running.
_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)


class _SignalForwarder:
    """Queues the signals that this process gets, to be passed on to the job."""

    def __init__(self) -> None:
        self.waiting: deque[int] = deque()
        self.last = 0
        for number in _PASSED_ON:
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._receive)

    def _receive(self, number: int, _: object) -> None:
        self.last = number
        self.waiting.append(number)


def launch(job: Job, options: Options) -> int:
    """Starts the job, follows it unless it is detached, and returns the exit code."""
    job, options = start.named(job, replace(options, is_followed=True))
    if sys.stdout.isatty():  # there it writes to a pipe, and Python would hold its lines back
        job = replace(job, env={"PYTHONUNBUFFERED": "1", **job.env})
    for number in (signal.SIGTERM, signal.SIGHUP):  # so that a target can clear up after itself
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _exit_on_signal)
    tried: list[Placement] = []
    try:
        placement = start.launch(job, options, on_trying=tried.append)
        signals = None if options.detach else _SignalForwarder()
    except (KeyboardInterrupt, SystemExit) as reason:
        if (
            getattr(reason, "code", None) != exit_code_for(signal.SIGHUP)
            and tried
            and tried[-1].path.exists()
        ):
            _withdraw(tried[-1])
        raise
    except NotStarted as error:
        if str(error):
            warn(str(error))
        return START_FAILED_CODE
    if signals is None:
        announce_run(job.name or "", placement.run_id)
    _note_provenance(job, placement)
    if signals is None:
        return 0
    is_ours_to_run = not addresses.open_target(placement.target).runs_on_exit
    hook = finding_hook(job, str(placement.run_folder)) if is_ours_to_run else None
    checks = FindingChecks(FindingHook(*hook)).in_background() if hook else None
    code = _follow_to_the_end(placement, signals, options.on_exit)
    if checks:
        checks.finish()
    return code


def _note_provenance(job: Job, placement: Placement) -> None:
    """The job runs in a copy or a mount of the folder, where git may not see its repository."""
    workdir = job.workdir or os.getcwd()
    with suppress(OSError):
        provenance.add(
            placement.run_folder, workdir=workdir, user=user_name(os.getuid()), **git.state_of(workdir)
        )


def _exit_on_signal(number: int, _: object) -> None:
    sys.exit(exit_code_for(number))


def _withdraw(placement: Placement) -> None:
    from tachograph.targets import runs

    try:
        runs.withdraw(StoredRun.open(placement.run_folder), [placement])
    except TachoError as error:
        warn(f"the job may have started ({error}): see `tacho why {placement.run_id}`")


def _follow_to_the_end(placement: Placement, signals: _SignalForwarder, on_exit: str | None) -> int:
    from tachograph.cli import verdict_text
    from tachograph.cli.following import Follower
    from tachograph.diagnosis.diagnose import diagnosis_of
    from tachograph.recorder import post_mortem
    from tachograph.recorder.on_exit import notify
    from tachograph.targets import runs

    run = StoredRun.open(placement.run_folder)
    try:
        Follower(run, only=[placement]).follow(signals.waiting)
    except (TachoError, OSError) as error:
        warn(
            f"cannot follow {run.name} any further ({error}). "
            f"The job is left as it is: see `tacho logs -f {run.id}` and `tacho stop {run.id}`."
        )
        if isinstance(error, BrokenPipeError):
            raise
        return _STATUS_UNKNOWN
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, _exit_on_signal)
    diagnosis = diagnosis_of(run, [post_mortem.examine(found) for found in run.recordings(of=[placement])])
    verdict = diagnosis.verdict
    try:
        runs.target_of(placement).fetch_outputs(placement)
    except (TachoError, OSError) as error:
        warn(f"the outputs were not brought back ({error}): try `tacho fetch {run.id}`")
    print(verdict_text.after_run(diagnosis), file=sys.stderr, flush=True)
    if on_exit and not runs.target_of(placement).runs_on_exit:
        notify(on_exit, verdict_text.as_json(verdict) + "\n")
    if signals.last and (verdict.cause, verdict.exit_code) == ("stopped", START_FAILED_CODE):
        return exit_code_for(signals.last)  # it was still queued
    return _STATUS_UNKNOWN if verdict.exit_code is None else verdict.exit_code
