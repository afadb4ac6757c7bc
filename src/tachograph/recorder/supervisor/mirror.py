"""The two listeners of a job that has a group of its own. They pass on what the supervisor cannot.

The outer listener is in the caller's group. The inner one is in the job's group and is the outer one's
parent, so it learns of a SIGKILL or a SIGSTOP to the caller's group, which nobody there can catch.
"""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress

from tachograph.recorder.spawn import PASSED_SIGNALS, fork_helper
from tachograph.recorder.supervisor.listener import SAME_BROADCAST_SECONDS, Listener
from tachograph.system import linux, procfs

_EMPTY_GROUP_POLL_SECONDS = 1


def listen_in_callers_group(listener: Listener) -> None:
    """Answers the supervisor, and after its exit passes signals to what is left of the job's group."""
    listener.begin()
    while listener.serve_once():
        pass
    with suppress(OSError):  # the group has emptied
        while listener.job_group:
            os.killpg(listener.job_group, 0)
            if info := signal.sigtimedwait(PASSED_SIGNALS, _EMPTY_GROUP_POLL_SECONDS):
                os.killpg(listener.job_group, info.si_signo)


class InnerListener:
    """The listener in the job's group. It writes to `notices` when it holds a signal."""

    def __init__(self, listener: Listener, outer: Listener, notices: int) -> None:
        self._listener = listener
        self._outer = outer
        self._notices = notices
        self._supervisor = os.getpid()

    def run(self) -> None:
        self._outer.pid = fork_helper(lambda: listen_in_callers_group(self._outer))
        os.setpgid(0, 0)
        self._listener.begin(self._notices)
        self._serve()
        os.setpgid(0, 0)  # so that the job's group can empty
        while self._outer.pid:
            self._watch_outer(0)

    def _serve(self) -> None:
        listener, has_told = self._listener, False
        signals, children = linux.signal_fd(PASSED_SIGNALS), linux.signal_fd([signal.SIGCHLD])
        while True:
            ready = linux.readable([listener.requests, children, *([] if has_told else [signals])])
            if listener.requests in ready:
                if not listener.serve_once():
                    return
                has_told = False
            elif children in ready:
                signal.sigtimedwait([signal.SIGCHLD], 0)
                if self._outer.pid:
                    self._watch_outer(os.WNOHANG)
            else:
                has_told = True
                with suppress(OSError):
                    os.write(self._notices, b".")

    def _watch_outer(self, flags: int) -> None:
        pid, status = os.waitpid(self._outer.pid, os.WUNTRACED | flags)
        if pid and not os.WIFSTOPPED(status):
            self._outer.pid = 0
        if not pid or os.WIFEXITED(status) or not (group := self._listener.job_group):
            return
        # It was the group's signal only if the supervisor has had it too.
        time.sleep(SAME_BROADCAST_SECONDS)
        with suppress(OSError):
            if not self._outer.pid and not self._is_supervisor_alive():
                os.killpg(group, signal.SIGKILL)
            elif self._outer.pid and self._is_callers_group_stopped():
                os.killpg(group, signal.SIGSTOP)
                if not self._is_callers_group_stopped():  # its SIGCONT may have overtaken us
                    os.killpg(group, signal.SIGCONT)

    def _is_supervisor_alive(self) -> bool:
        stat = procfs.stat_of(self._supervisor)
        is_killed = procfs.is_pending(self._supervisor, signal.SIGKILL)
        return os.getppid() == self._supervisor and bool(stat and not stat.is_exiting and not is_killed)

    def _is_callers_group_stopped(self) -> bool:
        pids = [self._outer.pid, *([self._supervisor] if os.getppid() == self._supervisor else [])]
        return all(map(_is_stopped, pids))


def _is_stopped(pid: int) -> bool:
    # In this order, since on a busy machine it may go from the one to the other at any time.
    is_about_to = procfs.is_pending(pid, signal.SIGSTOP)
    stat = procfs.stat_of(pid)
    return is_about_to or bool(stat and stat.state == ord("T"))
