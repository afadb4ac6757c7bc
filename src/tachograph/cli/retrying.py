"""`--retries`: runs each attempt as a `tacho run` of its own, and lets its verdict decide on the next."""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tachograph.common.errors import TachoError, exit_code_for
from tachograph.common.log import warn
from tachograph.diagnosis import retry
from tachograph.diagnosis.diagnose import diagnosis_of
from tachograph.job.spec import ATTEMPT_VARIABLE, Job
from tachograph.record import attempts, create, layout
from tachograph.record.attempts import Attempt
from tachograph.record.home import runs_folder
from tachograph.record.run import StoredRun
from tachograph.recorder.spawn import ENDING_SIGNALS, PASSED_SIGNALS, raise_signal
from tachograph.recorder.supervisor.listener import Listener
from tachograph.system import linux
from tachograph.targets import runs, start
from tachograph.targets.base import Options

_POLL_SECONDS = 1
# These act on us as on any program.
_JOB_CONTROL = signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGCONT
_PASSED = PASSED_SIGNALS - set(_JOB_CONTROL)


def run(job: Job, options: Options) -> int:
    """Returns the last attempt's exit code. When detached, that of the first one's launch."""
    job, options = start.named(job, options)
    first, allowed, attempt = options.run_id, job.retries + 1, Attempt()
    stand_in = _StandIn()
    while True:
        folder = Path(runs_folder(), options.run_id or "")
        _note(folder, job, attempt)
        code = stand_in.run(
            replace(job, retries=0, env=job.env | {ATTEMPT_VARIABLE: str(attempt.number)}), options
        )
        if not _has_started(folder):
            return code
        if options.detach:
            if attempt.number == 1 and (code or os.fork()):
                return code
            _await_in_the_background(folder, is_first=attempt.number == 1)
        try:
            stored = StoredRun.open(folder)
            recordings = runs.recordings_of(stored)
            diagnosis = diagnosis_of(stored, recordings)
        except (TachoError, OSError) as error:
            warn(f"not retried, since there is no verdict ({error})")
            return code
        verdict = diagnosis.verdict
        if verdict.cause == "ok":
            return code
        following, reason = retry.decide(job, diagnosis, recordings)
        if stand_in.was_told_to_end():
            following, reason = None, "tacho was told to end"
        elif following and attempt.number == allowed:
            following, reason = None, f"all {allowed} attempts are used up"
        options = replace(options, run_id=f"{first}-{attempt.number + 1}")
        decision = (
            f"Retried as attempt {attempt.number + 1} of {allowed}: {reason}."
            if following
            else f"Not retried: {reason}."
        )
        _note(folder, job, attempt._replace(next=options.run_id if following else None, decision=decision))
        warn(decision)
        if following is None:
            return code
        told = {
            "run": stored.id,
            "attempt": attempt.number,
            "cause": verdict.cause,
            "summary": verdict.summary,
        }
        job, attempt = following, Attempt(attempt.number + 1, (*attempt.earlier, told))


def _note(folder: Path, job: Job, attempt: Attempt) -> None:
    with suppress(OSError):  # the recorder meets the same trouble, and reports it
        create.create_run_folder(str(folder), job.name or "", time.time())
        attempts.write(folder, attempt)


def _has_started(folder: Path) -> bool:
    """If nothing was recorded, the run is taken back."""
    with suppress(OSError, TachoError):
        stored = StoredRun.open(folder)
        if stored.recordings() or stored.placements():
            return True
    start.remove_if_empty(folder)
    return False


def _await_in_the_background(folder: Path, is_first: bool) -> None:
    if is_first:
        os.setsid()
        linux.replace_with_null(0, 1, 2)
        linux.close_all_except(0, 1, 2)
    while (folder / layout.MANIFEST).exists():
        with suppress(TachoError, OSError):  # its target may be out of reach for now
            stored = StoredRun.open(folder)
            recordings = runs.recordings_of(stored)
            if not runs.is_under_way(stored) and not any(it.is_being_written() for it in recordings):
                return
        time.sleep(_POLL_SECONDS)


class _StandIn:
    """Runs a child, and passes on the signals that are sent to us alone. A group's reach it by themselves."""

    def __init__(self) -> None:
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*_PASSED, signal.SIGCHLD})
        self._ignores_children = signal.signal(signal.SIGCHLD, signal.SIG_DFL) == signal.SIG_IGN
        self._heard: set[int] = set()

    def was_told_to_end(self) -> bool:
        heard = self._heard | signal.sigpending()
        return any(it in heard and signal.getsignal(it) != signal.SIG_IGN for it in ENDING_SIGNALS)

    def run(self, job: Job, options: Options) -> int:
        listener = Listener()
        if not (witness := os.fork()):
            listener.begin()
            while listener.serve_once():
                pass
            os._exit(0)
        listener.close_far_ends()
        child = start.spawn(job, options, self._restore_signals).pid
        while not (ended := os.waitpid(child, os.WNOHANG))[0]:
            if (number := signal.sigwaitinfo({*_PASSED, signal.SIGCHLD}).si_signo) != signal.SIGCHLD:
                self._heard.add(number)
                listener.ask(number)
                if not listener.answer():
                    os.kill(child, number)
        listener.release()
        os.waitpid(witness, 0)
        status = os.waitstatus_to_exitcode(ended[1])
        if status == -signal.SIGINT:  # a shell breaks out of a loop only for a command that died of it
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            raise_signal(signal.SIGINT)
        return status if status >= 0 else exit_code_for(-status)

    def _restore_signals(self) -> None:
        if self._ignores_children:
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)
