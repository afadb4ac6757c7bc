"""Records a process that someone else started. It is never signalled."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable

from tachograph.record.events import Event, JobExited, WatchEnded
from tachograph.recorder.spawn import ENDING_SIGNALS
from tachograph.recorder.supervisor.session import Session
from tachograph.system import cgroups, linux, procfs

_POLL_SECONDS = 0.2


def watch(session: Session, pid: int, on_started: Callable[[], None]) -> int:
    """Records the process until it ends or we are told to stop, and returns our exit code."""
    stat, pidfd = procfs.stat_of(pid), linux.open_pidfd(pid)
    session.start_sampler(cgroups.locate(pid))
    session.journal.start()
    session.follow(pid, [os.getpid(), session.sampler_pid or 0])
    on_started()
    ending: Event | None = None
    while ending is None:
        if not procfs.is_alive(pid, stat and stat.start_ticks):
            status = linux.exit_status(pid, pidfd, stat and stat.start_ticks)
            ending = JobExited(status=status)
        elif signal.sigtimedwait([*ENDING_SIGNALS, signal.SIGQUIT], 0):
            ending = WatchEnded()
        else:
            linux.readable([] if pidfd is None else [pidfd], _POLL_SECONDS)
    session.journal.event(ending)
    session.stop_sampler()
    session.conclude(ending)
    return 0
