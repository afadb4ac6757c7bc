"""How the job's processes share their pages. A sweep costs about 6.5 ms per GiB, so it is rationed."""

from __future__ import annotations

import time

from tachograph.common.token_bucket import TokenBucket
from tachograph.record.tables import Pss, Row, Tables
from tachograph.recorder.sampler.probes.base import EventQueue, Probe
from tachograph.recorder.sampler.probes.member import Member
from tachograph.recorder.sampler.probes.processes import ProcessesProbe
from tachograph.system import procfs
from tachograph.system.procfs import field

_CORE_SHARE = 0.002
_BURST_SECONDS = 0.1
_SHORTEST_GAP, _LONGEST_GAP = 0.5, 60


class PssProbe(Probe):
    subject = "how the processes share memory"

    def __init__(self, processes: ProcessesProbe, events: EventQueue) -> None:
        self._processes = processes
        self._events = events
        self._rows: dict[int, Row] = {}
        self._sweeps = 0
        self._cpu = TokenBucket(_CORE_SHARE, _BURST_SECONDS)
        self._keys: list[int] = []
        self._cpu_ms = -1
        self._last_sweep = self._last_change = 0.0

    def read(self) -> Tables:
        now, members = self._events.now(), list(self._processes.members.values())
        keys = [member.key for member in members]
        if keys != self._keys:
            self._keys, self._last_change, self._cpu_ms = keys, now, -1
            self._rows = {key: self._rows[key] for key in keys if key in self._rows}
            if len(members) == 1:  # with nobody to share with, there is nothing to sweep
                members[0].anon_elsewhere = members[0].shmem_elsewhere = 0
                members[0].expire()
                self._rows = {}
        # Sharing changes fastest just after a fork.
        gap = min(max(_SHORTEST_GAP, (now - self._last_change) / 3), _LONGEST_GAP)
        if len(members) > 1 and self._cpu.left(now) > 0 and now - self._last_sweep >= gap:
            cpu_ms = sum(member.stat.cpu_ms for member in members)
            if cpu_ms != self._cpu_ms:
                began = time.thread_time()
                self._sweep(members)
                self._cpu.spend(time.thread_time() - began)
                self._last_sweep, self._cpu_ms = now, cpu_ms
        return {Pss: self._rows}

    def _sweep(self, members: list[Member]) -> None:
        rollups = {member: procfs.of_process(member.pid, "smaps_rollup") for member in members}
        # A sharer that ended meanwhile has left its pages to the others, and they would count twice.
        if any(member.anon_pooled and not _has_memory(member) for member in members):
            return
        self._sweeps += 1
        self._rows = {
            member.key: _apply(member, rollup, self._sweeps) for member, rollup in rollups.items() if rollup
        }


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
