"""The job's process group.

A job shares the caller's group, as it would without tacho. But where tacho leads that group, as at a prompt
or under `setsid`, the job would have led it, and `kill -- -$$` depends on that. The job then leads a group of
its own, and the two groups act as one: each gets the other's signals, and they share the terminal.
"""

from __future__ import annotations

import os
import signal
from collections.abc import Iterator
from contextlib import suppress

from tachograph.recorder.spawn import fork_helper
from tachograph.recorder.supervisor.listener import Listener, Received
from tachograph.recorder.supervisor.mirror import InnerListener, listen_in_callers_group
from tachograph.system import procfs

_NOTICE_READ_BYTES = 64


class JobGroup:
    """Places the job in its group, and tells which groups a signal has reached."""

    def __init__(self) -> None:
        self.notices: int | None = None  # readable when the job's own group has had a signal
        self._outer: Listener | None = None
        self._inner: Listener | None = None
        self._terminal: int | None = None
        self._had_terminal = False
        self._job = 0

    @property
    def is_separate(self) -> bool:
        return self._inner is not None

    @property
    def inner_pid(self) -> int | None:
        return self._inner.pid if self._inner else None

    @property
    def listeners(self) -> list[Listener]:
        return [listener for listener in (self._outer, self._inner) if listener]

    def start(self, is_separate: bool) -> None:
        outer = Listener()
        if is_separate:
            inner = Listener()
            self.notices, notices = os.pipe()
            inner.pid = fork_helper(InnerListener(inner, outer, notices).run)
            os.close(notices)
            self._inner = inner
            with suppress(OSError):  # there is none
                self._terminal = os.open("/dev/tty", os.O_RDWR | os.O_NONBLOCK)
        else:
            outer.pid = fork_helper(lambda: listen_in_callers_group(outer))
        self._outer = outer
        for listener in self.listeners:
            listener.close_far_ends()

    def prepare(self) -> None:
        """Call just before the job starts, since it has not had the signals that came until now."""
        for listener in self.listeners:
            listener.pid = listener.forget()
        if not all(listener.pid for listener in self.listeners):
            self._inner = None  # nothing would pass a SIGKILL on
        self._had_terminal = procfs.foreground_group(os.getpid()) == os.getpgrp()

    def enter(self) -> None:
        """Call in the job's process, before exec."""
        if self._outer and self._inner:
            job, callers = os.getpid(), os.getpgrp()
            self._outer.follow(job, should_join=False)
            os.setpgid(0, 0)
            self._inner.follow(job, should_join=True)
            self._move_terminal(callers, job)

    def follow(self, job: int) -> None:
        self._job = job

    def reached(self, received: Received) -> tuple[bool, bool]:
        """Whether the caller's group has had this signal too, and whether the job's own group has."""
        for listener in self.listeners:
            listener.ask(received.number)
        answers = [listener.answer() for listener in self.listeners]
        got = [answer is not None and answer.sender == received.sender for answer in answers]
        return any(got[:1]), any(got[1:])

    def signals_of_own_group(self) -> Iterator[Received]:
        while self._inner:
            self._inner.ask(None)
            if not (received := self._inner.answer()):
                return
            if received.sender != os.getpid():
                yield received

    def take_notice(self) -> None:
        assert self.notices is not None
        if not os.read(self.notices, _NOTICE_READ_BYTES):
            self.notices = None

    def send_to_callers_group(self, number: int) -> None:
        """Signals whatever shares a pipeline with the job."""
        os.killpg(0, number)
        signal.sigtimedwait([number], 0)
        self.drop_outer_copy(number)

    def drop_outer_copy(self, number: int) -> None:
        if self._outer:
            self._outer.ask(number)
            self._outer.answer()

    def send(self, number: int) -> None:
        """Signals the job's group, which may be ours."""
        with suppress(OSError):
            group = self._job if self.is_separate else os.getpgid(self._job)
            if group == os.getpgrp():
                self.send_to_callers_group(number)
            else:
                os.killpg(group, number)

    def give_terminal_to_job(self) -> bool:
        """Returns whether the job's group has it now. It is taken only from the caller's group."""
        return self._move_terminal(os.getpgrp(), self._job)

    def take_terminal_back(self) -> bool:
        return self._move_terminal(self._job, os.getpgrp())

    def reclaim_terminal(self) -> None:
        """Takes the terminal back from a job that could not start."""
        with suppress(OSError):
            if self._had_terminal and self._terminal is not None:
                os.tcsetpgrp(self._terminal, os.getpgrp())

    def end(self) -> None:
        """Ends the listeners, unless the job has left processes in its own group for them to signal."""
        if self._inner and self._inner.pid and self._job:
            with suppress(OSError):
                os.setpgid(self._inner.pid, 0)
                os.killpg(self._job, 0)
                for listener in self.listeners:
                    listener.release()
                return
        for listener in reversed(self.listeners):  # the outer one is ours to reap once its parent has gone
            if listener.pid:
                with suppress(OSError):
                    os.kill(listener.pid, signal.SIGKILL)
                    os.waitpid(listener.pid, 0)

    def _move_terminal(self, source: int, destination: int) -> bool:
        with suppress(OSError):
            if self.is_separate and self._terminal is not None:
                if os.tcgetpgrp(self._terminal) == source:
                    os.tcsetpgrp(self._terminal, destination)
                return os.tcgetpgrp(self._terminal) == destination
        return False
