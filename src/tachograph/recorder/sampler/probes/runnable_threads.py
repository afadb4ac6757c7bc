"""Tells a job whose threads wait for a core from one that sleeps. A process's state is its first thread's."""

from __future__ import annotations

import os
from collections.abc import Collection
from contextlib import suppress
from itertools import islice

from tachograph.analysis import thresholds
from tachograph.common.token_bucket import TokenBucket
from tachograph.recorder.sampler.probes.member import Member
from tachograph.system import procfs

_MAX_THREADS = 500  # in one look
# Of threads. Each takes about 20 µs, so a job that stays idle costs 0.1% of a core.
_READS_PER_SECOND, _MAX_READS = 50, 5000


class RunnableThreads:
    """Looks at every thread, but only while the job gets almost no CPU and the host has none to spare."""

    def __init__(self) -> None:
        self._load = procfs.KernelFile("/proc/loadavg")
        self._cores = len(os.sched_getaffinity(0))
        self._reads = TokenBucket(_READS_PER_SECOND, _MAX_READS)
        self._last: tuple[float, int] | None = None
        self._found: Member | None = None

    def update(self, members: Collection[Member], now: float, cpu_ms: int | None) -> None:
        """Marks the row of one process with such a thread, until there is time to look again."""
        last, self._last = self._last, None if cpu_ms is None else (now, cpu_ms)
        if self._found:
            self._found.note_runnable_thread(False)
        if not (
            last and cpu_ms is not None and self._may_be_waiting(members, now - last[0], cpu_ms - last[1])
        ):
            self._found = None
        elif self._reads.left(now) > 0:
            self._found = self._search(members)
        if self._found:
            self._found.note_runnable_thread(True)

    def _may_be_waiting(self, members: Collection[Member], seconds: float, cpu_ms: int) -> bool:
        if cpu_ms > thresholds.IDLE_CPU_MS_PER_SECOND * seconds + thresholds.IDLE_CPU_BURST_MS:
            return False
        if any(member.row.is_runnable for member in members) or all(it.stat.threads == 1 for it in members):
            return False
        load = self._load.read().split()
        # The count of runnable threads includes this one.
        return bool(load) and int(load[3].partition(b"/")[0]) > self._cores

    def _search(self, members: Collection[Member]) -> Member | None:
        threads = ((it, thread) for it in members if it.stat.threads > 1 for thread in _threads_of(it.pid))
        for member, thread in islice(threads, _MAX_THREADS):
            self._reads.spend(1)
            if procfs.of_process(member.pid, f"task/{thread}/stat").rpartition(b") ")[2].startswith(b"R"):
                return member
        return None


def _threads_of(pid: int) -> list[str]:
    with suppress(OSError):
        return os.listdir(f"/proc/{pid}/task")
    return []
