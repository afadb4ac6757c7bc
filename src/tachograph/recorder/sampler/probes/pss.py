"""How the job's processes share their pages. A sweep of their page tables costs about 6.5 ms per GiB.

Routine sweeps follow a timer and a CPU budget. Those alone would miss most of a burst of copy-on-write, which
changes no RSS, so page faults bring extra sweeps. A run has few of those: each one either finds memory at a
new high, or makes the next need several times as many faults.
"""

from __future__ import annotations

import time

from tachograph.common.token_bucket import TokenBucket
from tachograph.common.units import MIB
from tachograph.record.tables import Pss, Row, Tables
from tachograph.recorder.sampler.probes.base import EventQueue, Probe
from tachograph.recorder.sampler.probes.cgroup import CgroupProbe
from tachograph.recorder.sampler.probes.member import Member
from tachograph.recorder.sampler.probes.processes import ProcessesProbe
from tachograph.system import procfs
from tachograph.system.procfs import PAGE, Stat, field

_CORE_SHARE, _BURST_SECONDS = 0.002, 0.1
# Sharing changes fastest just after a fork, so the gap is a share of the time since the processes changed.
_GAP_SHARE = 1 / 3
_MIN_GAP_SECONDS, _MAX_GAP_SECONDS = 0.5, 60
# The copying that is worth an extra sweep. It is less than a verdict reports.
_MIN_COPIED_BYTES, _MIN_COPIED_SHARE = 32 * MIB, 1 / 10
# The rise over the highest sweep so far that shows an extra sweep to have been worth its cost.
_MIN_RISE_SHARE = 1 / 20
# A job that keeps mapping and unmapping buffers has many faults that copy nothing.
_FALSE_ALARM_FACTOR = 4
# A process that is killed while it is being read keeps its memory until the read ends, and meanwhile the
# kernel kills another. So none is read this soon before a kill. On a busy machine a read can take as long.
_KILL_MARGIN_SECONDS = 0.5


class PssProbe(Probe):
    """Reads each process's PSS, and tells each `Member` how much of its RSS is charged to others."""

    subject = "how the processes share memory"

    def __init__(self, processes: ProcessesProbe, cgroup: CgroupProbe, events: EventQueue) -> None:
        self._processes = processes
        self._cgroup = cgroup
        self._events = events
        self._rows: dict[int, Row] = {}
        self._sweeps = 0
        self._cpu = TokenBucket(_CORE_SHARE, _BURST_SECONDS)
        self._keys: list[int] = []
        self._cpu_ms = -1
        self._last_sweep = self._last_change = 0.0
        self._stats_at_sweep: dict[int, Stat] = {}
        self._faults_counted_at_cpu_ms: int | None = None
        self._faults_per_copy = 1
        self._highest_pss_anon = 0

    def read(self) -> Tables:
        now, members = self._events.now(), list(self._processes.members.values())
        self._follow(now, members)
        if len(members) > 1:
            is_routine = self._is_routine_due(now, members)
            if (is_routine or self._may_have_copied(members)) and not self._is_kill_near():
                began = time.thread_time()
                is_new_high = self._sweep(now, members)
                if is_routine or not is_new_high:
                    self._cpu.spend(time.thread_time() - began)
                if not is_routine and not is_new_high:
                    self._faults_per_copy *= _FALSE_ALARM_FACTOR
        return {Pss: self._rows}

    def _follow(self, now: float, members: list[Member]) -> None:
        """Takes note of processes that have started or ended."""
        keys = [member.key for member in members]
        if keys != self._keys:
            self._keys, self._last_change, self._cpu_ms = keys, now, -1
            self._rows = {key: self._rows[key] for key in keys if key in self._rows}
            self._stats_at_sweep = {
                each.key: self._stats_at_sweep.get(each.key, each.stat) for each in members
            }
            if len(members) == 1:  # with nobody to share with, there is nothing to sweep
                members[0].anon_elsewhere = members[0].shmem_elsewhere = 0
                members[0].expire()
                self._rows = {}

    def _is_routine_due(self, now: float, members: list[Member]) -> bool:
        gap = min(max(_MIN_GAP_SECONDS, (now - self._last_change) * _GAP_SHARE), _MAX_GAP_SECONDS)
        if self._cpu.left(now) <= 0 or now - self._last_sweep < gap:
            return False
        return sum(member.stat.cpu_ms for member in members) != self._cpu_ms

    def _may_have_copied(self, members: list[Member]) -> bool:
        """Whether enough faults since the last sweep added nothing to RSS, as a copy on write does not."""
        job = self._processes.totals
        if job.cpu_ms == self._faults_counted_at_cpu_ms:
            return False
        self._faults_counted_at_cpu_ms = job.cpu_ms
        shared = faults = 0
        for member in members:
            stat, before = member.stat, self._stats_at_sweep[member.key]
            added_pages = max(0, stat.rss_pages - before.rss_pages)
            faults += max(0, stat.minor_faults - before.minor_faults - added_pages)
            shared += member.anon_elsewhere or 0
        copied = min(shared, faults * PAGE // self._faults_per_copy)
        return copied >= max(_MIN_COPIED_BYTES, (job.memory or 0) * _MIN_COPIED_SHARE)

    def _is_kill_near(self) -> bool:
        return self._cgroup.may_fill_within(_KILL_MARGIN_SECONDS)

    def _sweep(self, now: float, members: list[Member]) -> bool:
        """Reads every process, and returns whether they hold clearly more than at any sweep before."""
        self._last_sweep, self._cpu_ms = now, sum(member.stat.cpu_ms for member in members)
        self._stats_at_sweep = {member.key: member.stat for member in members}
        rollups: dict[Member, bytes] = {}
        for member in members:
            if rollups and self._is_kill_near():
                return False
            rollups[member] = procfs.of_process(member.pid, "smaps_rollup")
        # A sharer that ended meanwhile has left its pages to the others, and they would count twice.
        if any(member.anon_pooled and not _has_memory(member) for member in members):
            return False
        self._sweeps += 1
        rows = {
            member.key: _apply(member, rollup, self._sweeps) for member, rollup in rollups.items() if rollup
        }
        self._rows = dict(rows)
        total, highest = sum(row.pss_anon or 0 for row in rows.values()), self._highest_pss_anon
        self._highest_pss_anon = max(total, highest)
        return total > highest * (1 + _MIN_RISE_SHARE)


def _has_memory(member: Member) -> bool:
    stat = procfs.stat_of(member.pid)
    return stat is not None and stat.rss_pages > 0


def _apply(member: Member, rollup: bytes, sweep: int) -> Pss:
    anon, pss, rss, private = (
        field(rollup, label, 1024) or 0 for label in (b"Anonymous:", b"Pss:", b"Rss:", b"Private_Dirty:")
    )
    pss_anon, pss_shmem = field(rollup, b"Pss_Anon:", 1024), field(rollup, b"Pss_Shmem:", 1024)
    if pss_anon is None:  # before Linux 5.3 only the total is split, so the parts are taken pro rata
        pss_anon = min(anon, max(private, anon * pss // max(rss, 1)))
        pss_shmem = (member.row.rss_shmem or 0) * pss // max(rss, 1)
    member.anon_elsewhere = anon - pss_anon
    member.anon_pooled = max(0, pss_anon - private)
    member.shmem_elsewhere = max(0, (member.row.rss_shmem or 0) - (pss_shmem or 0))
    member.expire()
    return Pss(sweep, anon, pss_anon, pss)
