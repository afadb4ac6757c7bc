"""The signals that the supervisor or the job's group gets: each is recorded, and reaches the job once."""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress

from tachograph.record.events import SignalReceived
from tachograph.recorder.journal import Journal
from tachograph.recorder.output.job_output import JobOutput
from tachograph.recorder.spawn import ENDING_SIGNALS, PASSED_SIGNALS, TERMINATING_SIGNALS, raise_signal
from tachograph.recorder.supervisor.group import JobGroup
from tachograph.recorder.supervisor.listener import SAME_BROADCAST_SECONDS, Received
from tachograph.system import procfs

_FOR_THE_TERMINAL = (signal.SIGTTIN, signal.SIGTTOU)
_SUSPENDING = (signal.SIGTSTP, *_FOR_THE_TERMINAL)
_UNRECORDED = (signal.SIGWINCH, signal.SIGCONT, signal.SIGURG, *_SUSPENDING)
_MAX_RECORDED_SIGNALS = 1000
_MAX_SUSPEND_DELAY_SECONDS = 10
_MAX_SIGNALS_AT_ONCE = 64  # so that a flood of them cannot hide the job's exit


class Signals:
    """Records signals, and forwards them to whoever would have had them without tacho."""

    def __init__(self, journal: Journal, output: JobOutput, group: JobGroup, is_followed: bool) -> None:
        self.had_ctrl_c = self.had_termination = False
        self.job: int | None = None  # while it is alive
        self._journal = journal
        self._output = output
        self._group = group
        self._is_followed = is_followed
        self._recorded = 0
        self._suspend_with: int | None = None
        self._asked_to_suspend_at = 0.0

    def pass_on_ours(self) -> None:
        """Handles the signals that the supervisor has had."""
        for _ in range(_MAX_SIGNALS_AT_ONCE):
            if not (info := signal.sigtimedwait(PASSED_SIGNALS, 0)):
                return
            self._pass_to_job(Received.of(info))

    def pass_on_the_jobs(self) -> None:
        """Handles the signals that the job's own group has had."""
        for _, received in zip(range(_MAX_SIGNALS_AT_ONCE), self._group.signals_of_own_group()):
            self._pass_to_caller(received)

    def note(self, received: Received) -> None:
        number = received.number
        self.had_ctrl_c |= number == signal.SIGINT and received.is_from_terminal
        self.had_termination |= number in TERMINATING_SIGNALS
        if number in _SUSPENDING:
            self._suspend_with, self._asked_to_suspend_at = number, time.monotonic()
        elif number == signal.SIGCONT:
            self._suspend_with = None
        if number not in _UNRECORDED and (number in ENDING_SIGNALS or self._recorded < _MAX_RECORDED_SIGNALS):
            self._recorded += 1
            sender = None
            with suppress(OSError):
                sender = procfs.stat_of(received.sender)
            self._journal.event(
                SignalReceived(
                    number=number,
                    from_terminal=received.is_from_terminal or self._is_remote_ctrl_c(number),
                    sender_pid=received.sender or None,
                    sender_name=sender.name if sender else None,
                    was_ignored=signal.getsignal(number) == signal.SIG_IGN,
                )
            )

    def suspend_with_the_job(self) -> None:
        """Stop as the job has, because the shell is watching us and not it."""
        # A job that a debugger stops will be continued without us, so we follow only a recent Ctrl-Z.
        number = self._suspend_with
        if number and time.monotonic() - self._asked_to_suspend_at < _MAX_SUSPEND_DELAY_SECONDS:
            self._suspend_with = None
            self._output.catch_up()
            if self._group.is_separate and _is_orphaned():
                self._group.send(signal.SIGCONT)
                self._group.send_to_callers_group(signal.SIGCONT)
            elif signal.SIGCONT not in signal.sigpending():
                raise_signal(number)

    def _pass_to_job(self, received: Received) -> None:
        number, group = received.number, self._group
        if _wants_terminal(received) and group.take_terminal_back():  # a pager, later in the pipeline
            group.send_to_callers_group(signal.SIGCONT)
            return
        self.note(received)
        if number == signal.SIGCONT and self.job:
            group.give_terminal_to_job()
        to_callers_group, to_jobs_group = group.reached(received)
        if not to_jobs_group and not _is_overtaken(number):
            if to_callers_group and self._shares_our_group():
                signal.sigtimedwait([number], 0)  # `timeout` sends to us and then to the group
            elif to_callers_group or self._is_remote_ctrl_c(number) or self._ends_own_groups_stop(number):
                group.send(number)
            elif self.job:
                with suppress(OSError):
                    os.kill(self.job, number)
        self._copy_terminal_size(number)

    def _pass_to_caller(self, received: Received) -> None:
        number, group = received.number, self._group
        if _wants_terminal(received) and self.job and group.give_terminal_to_job():
            group.send(signal.SIGCONT)
            return
        self.note(received)
        ours = None if received.is_from_terminal else signal.sigtimedwait([number], SAME_BROADCAST_SECONDS)
        if ours and ours.si_pid == received.sender:  # it went to every process
            group.drop_outer_copy(number)
        elif ours:
            self._pass_to_job(Received.of(ours))
        else:
            group.send_to_callers_group(number)
        self._copy_terminal_size(number)

    def _copy_terminal_size(self, number: int) -> None:
        if number in (signal.SIGWINCH, signal.SIGCONT) and self._output.copy_terminal_size():
            self._group.send(signal.SIGWINCH)  # the job may have asked before we had the new size

    def _shares_our_group(self) -> bool:
        with suppress(OSError):
            if self.job:
                return os.getpgid(self.job) == os.getpgrp()
        return not self._group.is_separate

    def _ends_own_groups_stop(self, number: int) -> bool:
        """Whether it is a SIGCONT for a separate group, which must not stay stopped for a dead listener."""
        return number == signal.SIGCONT and self._group.is_separate

    def _is_remote_ctrl_c(self, number: int) -> bool:
        return number == signal.SIGINT and self._is_followed


def _wants_terminal(received: Received) -> bool:
    return received.is_from_terminal and received.number in _FOR_THE_TERMINAL


def _is_orphaned() -> bool:
    """Whether no shell could continue our group. The kernel would then not have stopped a job that led it."""
    with suppress(OSError):
        return not (parent := os.getppid()) or os.getsid(parent) != os.getsid(0)
    return True


def _is_overtaken(number: int) -> bool:
    """Whether a later signal cancels this one.

    A stop and a SIGCONT cancel each other while pending, so a listener may have lost the first.
    """
    if number == signal.SIGCONT:
        return not signal.sigpending().isdisjoint(_SUSPENDING)
    return number in _SUSPENDING and signal.SIGCONT in signal.sigpending()
