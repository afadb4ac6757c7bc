"""An idle process in a process group, which shows what signals the group has had.

A signal does not say whether it was sent to one process or to its group. A listener keeps its own signals
pending until the supervisor asks for them, so its answer does not depend on how soon it is scheduled.
"""

from __future__ import annotations

import os
import signal
import struct
from contextlib import suppress
from typing import NamedTuple

from tachograph.recorder.spawn import PASSED_SIGNALS
from tachograph.system import linux

# Slurm and systemd signal a cgroup's processes one after another.
SAME_BROADCAST_SECONDS = 0.03

_SENT_BY_KERNEL = 0x80  # SI_KERNEL
_REQUEST, _ANSWER = struct.Struct("ii"), struct.Struct("ii?")
_TAKE, _TAKE_ANY, _FORGET, _FOLLOW, _JOIN = range(5)
_ANSWER_TIMEOUT_SECONDS = 3


class Received(NamedTuple):
    """A signal, and where it came from."""

    number: int
    sender: int  # 0 for the kernel, or for a process in another pid namespace
    is_from_terminal: bool

    @classmethod
    def of(cls, info: signal.struct_siginfo) -> Received:
        return cls(info.si_signo, info.si_pid, info.si_code == _SENT_BY_KERNEL)


class Listener:
    """The two pipes between the supervisor and a listener. Make it before the fork."""

    def __init__(self) -> None:
        self.pid = 0
        self.job_group: int | None = None  # in the listener, once it has been told
        self.requests, self._asking = os.pipe()
        self._hearing, self.answers = os.pipe()
        os.set_blocking(self._asking, False)
        self._unanswered = 0

    # The supervisor's side

    def close_far_ends(self) -> None:
        os.close(self.requests)
        os.close(self.answers)

    def ask(self, number: int | None) -> None:
        """Asks for a signal of this number, which may be about to come, or else for any that is there."""
        self._send(_TAKE_ANY if number is None else _TAKE, number or 0)

    def forget(self) -> int:
        """Has the listener drop the signals that it holds. Returns its pid, or 0 if it is not there."""
        self._send(_FORGET, 0)
        return answer.sender if (answer := self._answer()) else 0

    def follow(self, job_group: int, should_join: bool) -> None:
        """Tells it the job's group, and waits until it has joined that if it should."""
        self._send(_JOIN if should_join else _FOLLOW, job_group)
        self._answer()

    def answer(self) -> Received | None:
        """None too if the listener is dead or frozen, since a signal twice is better than never."""
        return answer if (answer := self._answer()) and answer.number else None

    def release(self) -> None:
        os.close(self._asking)

    def _send(self, kind: int, subject: int) -> None:
        with suppress(OSError):
            os.write(self._asking, _REQUEST.pack(kind, subject))
            self._unanswered += 1

    def _answer(self) -> Received | None:
        while self._unanswered and linux.readable([self._hearing], _ANSWER_TIMEOUT_SECONDS):
            answer = os.read(self._hearing, _ANSWER.size)
            self._unanswered = self._unanswered - 1 if answer else 0
            if answer and not self._unanswered:
                return Received(*_ANSWER.unpack(answer))
        return None

    # The listener's side

    def begin(self, *kept: int) -> None:
        linux.set_title("job-signals")  # without "tacho", or `pkill tacho` would look like a group's signal
        linux.close_all_except(self.requests, self.answers, *kept)

    def serve_once(self) -> bool:
        """Answers one request, and returns False once the supervisor has gone."""
        if not (request := os.read(self.requests, _REQUEST.size)):
            return False
        kind, subject = _REQUEST.unpack(request)
        info = None
        if kind in (_FOLLOW, _JOIN):
            self.job_group = subject
            with suppress(OSError):  # the job has been killed already
                os.setpgid(0, subject if kind == _JOIN else os.getpgrp())
        elif kind == _TAKE:
            info = signal.sigtimedwait([subject], SAME_BROADCAST_SECONDS)
        else:
            while (info := signal.sigtimedwait(PASSED_SIGNALS, 0)) and kind == _FORGET:
                pass
        with suppress(OSError):
            os.write(self.answers, _ANSWER.pack(*(Received.of(info) if info else (0, os.getpid(), False))))
        return True
