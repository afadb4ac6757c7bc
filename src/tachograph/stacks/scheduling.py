"""How long all of a process's threads have run, and waited for a core."""

from __future__ import annotations

import os
from contextlib import suppress

from tachograph.system import procfs

_NS_PER_MS = 1_000_000
_BUSY_SHARE = 0.05  # of the busiest thread's time; pools and watchdogs take less


class Scheduling:
    """Follows the scheduler's account of one process. Native threads count too."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._threads: dict[str, tuple[int, int]] = {}

    def read(self) -> tuple[int, int, int]:
        """The ms that they ran and waited since the last reading, and how many of them were at work."""
        before, self._threads = self._threads, {}
        with suppress(OSError):
            for tid in os.listdir(f"/proc/{self._pid}/task"):
                if times := procfs.of_process(self._pid, f"task/{tid}/schedstat").split():
                    self._threads[tid] = int(times[0]) // _NS_PER_MS, int(times[1]) // _NS_PER_MS
        gains = [
            (max(0, ran - old[0]), max(0, waited - old[1]))
            for tid, (ran, waited) in self._threads.items()
            for old in [before.get(tid, (0, 0))]
        ]
        busiest = max((ran for ran, _ in gains), default=0)
        at_work = sum(ran > _BUSY_SHARE * busiest for ran, _ in gains)
        return sum(ran for ran, _ in gains), sum(waited for _, waited in gains), at_work
