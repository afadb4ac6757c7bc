"""The job's container, and who else is in it."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Collection

from tachograph.analysis import thresholds
from tachograph.record.tables import Cgroup, Neighbours, Tables
from tachograph.recorder.sampler.probes.base import Probe, Unavailable
from tachograph.recorder.sampler.probes.processes import ProcessesProbe
from tachograph.system import cgroups, procfs
from tachograph.system.cgroup_reader import CgroupReader

_MAX_NEIGHBOURS = 200  # in a larger crowd, counting them costs much and tells nothing
_LEAF_FOLDER_LINKS = 2


class CgroupProbe(Probe):
    """Reads the limits and counters of the job's cgroups."""

    subject = "the container"

    def __init__(self, located: cgroups.Cgroups, now: Callable[[], float]) -> None:
        self._located = located
        self._now = now
        self._reader: CgroupReader | None = None
        self._recent: deque[tuple[float, Cgroup]] = deque(maxlen=2)

    def read(self) -> Tables:
        if not self._located:
            raise Unavailable("no cgroups are mounted")
        self._reader = self._reader or CgroupReader(self._located)
        self._recent.append((self._now(), self._reader.read()))
        return {Cgroup: {0: self._recent[-1][1]}}

    def may_fill_within(self, seconds: float) -> bool:
        """Whether the job is at its memory limit just now, or rising fast enough to get there that soon."""
        # A sweep asks before each process, so a job with no limit is spared the reading.
        if not self._reader or not self._recent or self._recent[-1][1].memory_max is None:
            return False
        (then, before), now, latest = self._recent[0], self._now(), self._reader.read()
        if latest.memory_max is None or latest.memory_held is None or before.memory_held is None:
            return False
        rate = max(0, latest.memory_held - before.memory_held) / (now - then) if now > then else 0
        return latest.memory_held + rate * seconds >= thresholds.USABLE_SHARE * latest.memory_max


class NeighboursProbe(Probe):
    """Counts the other processes in the job's cgroup, since its OOM counter counts their kills too."""

    subject = "the cgroup's other processes"

    def __init__(self, located: cgroups.Cgroups, processes: ProcessesProbe, ours: Collection[int]) -> None:
        self._memory = located.get("memory")
        self._folder = self._memory and cgroups.counting_folder(self._memory)
        self._processes = processes
        self._ours = set(ours)
        self._present: set[int] = set()
        self._departed = 0

    def read(self) -> Tables:
        if not self._memory or not self._folder or len(self._present) > _MAX_NEIGHBOURS:
            return {}
        try:
            if self._memory.version == 2 and os.stat(self._folder).st_nlink > _LEAF_FOLDER_LINKS:
                return {}  # the counter also covers the cgroups beneath
            listed = set(map(int, procfs.read(f"{self._folder}/cgroup.procs").split()))
        except FileNotFoundError:  # removed along with a watched job
            return {}
        self._departed += len(self._present - listed)
        job = self._processes.pids
        present = listed - job - self._ours
        for pid in present - self._present:
            stat = procfs.stat_of(pid)
            is_newborn = stat is None or stat.parent in job or stat.parent in self._ours
            if pid and is_newborn:  # 0 stands for those in another pid namespace
                present.remove(pid)
        self._present = present
        return {Neighbours: {0: Neighbours(len(present), self._departed)}}
