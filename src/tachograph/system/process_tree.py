"""Finds the processes that belong to a job."""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Iterable

from tachograph.system import procfs
from tachograph.system.procfs import Stat

_MAX_TRIED_PIDS = 256
_FULL_SCAN_SECONDS = 10


class ProcessTree:
    """The top process and its descendants. Orphans are found under `adopter`, beside our `helpers`."""

    def __init__(self, top: int, top_start_ticks: int, adopter: int | None, helpers: Collection[int]) -> None:
        self.members: set[int] = set()
        self.adopter = adopter
        self._top = top
        self._top_start_ticks = top_start_ticks
        self._helpers = helpers
        self._load = procfs.KernelFile("/proc/loadavg")
        self._last_pid = 0
        self._next_full_scan = 0.0
        self._unrelated: dict[int, int] = {}

    def discover(self) -> dict[int, Stat]:
        """The new members, parents first. The caller removes from `members` those that end."""
        # Listing /proc is slow on a big host, so as a rule only the pids given out since last time are tried.
        previous, self._last_pid = self._last_pid, int((self._load.read().split() or [b"0"])[-1])
        is_scan_due = not previous or time.monotonic() >= self._next_full_scan
        if not is_scan_due and 0 <= self._last_pid - previous <= _MAX_TRIED_PIDS:
            return self._add_descendants(range(previous + 1, self._last_pid + 1))
        self._next_full_scan = time.monotonic() + _FULL_SCAN_SECONDS
        # A reused pid has a new inode.
        listed = {int(entry.name): entry.inode() for entry in os.scandir("/proc") if entry.name.isdigit()}
        added = self._add_descendants(
            pid for pid, inode in listed.items() if self._unrelated.get(pid) != inode
        )
        self._unrelated = {pid: inode for pid, inode in listed.items() if pid not in self.members}
        return added

    def living(self, known: dict[int, int]) -> dict[int, int]:
        """Start times by pid: of the `known` that are still alive, and of new members."""
        alive = {pid: ticks for pid, ticks in known.items() if procfs.is_alive(pid, ticks)}
        self.members = set(alive)
        return alive | {pid: stat.start_ticks for pid, stat in self.discover().items() if not stat.has_ended}

    def is_top(self, pid: int, stat: Stat) -> bool:
        return (pid, stat.start_ticks) == (self._top, self._top_start_ticks)

    def _add_descendants(self, pids: Iterable[int]) -> dict[int, Stat]:
        children: dict[int, list[tuple[int, Stat]]] = {}
        ready: list[tuple[int, Stat]] = []
        for pid in pids:
            stat = None if pid in self.members or pid in self._helpers else procfs.stat_of(pid)
            if stat is None or stat.is_thread or stat.start_ticks < self._top_start_ticks:
                continue
            if self.is_top(pid, stat):
                ready.insert(0, (pid, stat))
            elif stat.parent in self.members or stat.parent == self.adopter:
                ready.append((pid, stat))
            else:
                children.setdefault(stat.parent, []).append((pid, stat))
        for pid, _ in ready:  # grows as it goes
            ready += children.pop(pid, ())
        self.members.update(pid for pid, _ in ready)
        return dict(ready)
