"""The signals that the supervisor gets: each is recorded, and reaches the job once."""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress

from tachograph.record.events import SignalReceived
from tachograph.recorder.journal import Journal
from tachograph.recorder.output.job_output import JobOutput
from tachograph.recorder.spawn import WATCHED_SIGNALS, raise_signal
from tachograph.recorder.supervisor.standby import Standby
from tachograph.system import procfs

_SENT_BY_KERNEL = 0x80  # SI_KERNEL
_SUSPENDING = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_UNRECORDED = (signal.SIGWINCH, signal.SIGCONT, signal.SIGURG, *_SUSPENDING)
_MAX_RECORDED_SIGNALS = 1000
_MAX_SUSPEND_DELAY_SECONDS = 10


class Signals:
    """Records the supervisor's signals, and forwards those that the job has not had too."""

    def __init__(self, journal: Journal, output: JobOutput, is_followed: bool) -> None:
        self.had_ctrl_c = False
        self._journal = journal
        self._output = output
        self._is_followed = is_followed
        self._recorded = 0
        self._suspend_with: int | None = None
        self._asked_to_suspend_at = 0.0

    def pass_on(self, received: signal.struct_siginfo, job: int, standby: Standby | None) -> None:
        number = received.si_signo
        self.note(received)
        if number in _SUSPENDING:
            self._suspend_with, self._asked_to_suspend_at = number, time.monotonic()
        elif number == signal.SIGCONT:
            self._suspend_with = None
        if number in (signal.SIGWINCH, signal.SIGCONT):
            self._output.copy_terminal_size()
        went_to_group = standby is not None and standby.also_got(number, received.si_pid)
        if _is_overtaken(number):
            return
        with suppress(OSError):
            if went_to_group and os.getpgid(job) == os.getpgrp():
                signal.sigtimedwait([number], 0)  # `timeout` sends to us and then to the group
            elif went_to_group:
                os.killpg(os.getpgid(job), number)
            elif self._is_remote_ctrl_c(number):
                os.killpg(os.getpgid(job), number)
                signal.sigtimedwait([number], 0)  # our own copy
            else:
                os.kill(job, number)

    def note(self, received: signal.struct_siginfo) -> None:
        number, from_terminal = received.si_signo, received.si_code == _SENT_BY_KERNEL
        self.had_ctrl_c |= number == signal.SIGINT and from_terminal
        is_ending = number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
        if number not in _UNRECORDED and (is_ending or self._recorded < _MAX_RECORDED_SIGNALS):
            self._recorded += 1
            sender = None
            with suppress(OSError):
                sender = procfs.stat_of(received.si_pid)
            self._journal.event(
                SignalReceived(
                    number=number,
                    from_terminal=from_terminal or self._is_remote_ctrl_c(number),
                    sender_pid=received.si_pid or None,
                    sender_name=sender.name if sender else None,
                )
            )

    def note_pending(self) -> None:
        while received := signal.sigtimedwait(WATCHED_SIGNALS - {signal.SIGCHLD}, 0):
            self.note(received)

    def suspend_with_the_job(self) -> None:
        """Stop as the job has, because the shell is watching us and not it."""
        # A job that a debugger stops will be continued without us, so we follow only a recent Ctrl-Z.
        number = self._suspend_with
        if number and time.monotonic() - self._asked_to_suspend_at < _MAX_SUSPEND_DELAY_SECONDS:
            self._suspend_with = None
            self._output.catch_up()
            if signal.SIGCONT not in signal.sigpending():
                raise_signal(number)

    def _is_remote_ctrl_c(self, number: int) -> bool:
        return number == signal.SIGINT and self._is_followed


def _is_overtaken(number: int) -> bool:
    """Whether a later signal cancels this one.

    A stop and a SIGCONT cancel each other while pending, so the standby may have lost the first.
    """
    if number == signal.SIGCONT:
        return not signal.sigpending().isdisjoint(_SUSPENDING)
    return number in _SUSPENDING and signal.SIGCONT in signal.sigpending()
