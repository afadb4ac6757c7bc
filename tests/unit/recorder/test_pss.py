"""When PSS is swept, on a simulated job whose clock and cost of a sweep are given."""

import os
from types import SimpleNamespace

import pytest

from tachograph.common.units import HOUR, MIB
from tachograph.record.tables import Cgroup, JobTotals, Process, Pss
from tachograph.recorder.sampler.probes import cgroup, pss
from tachograph.recorder.sampler.probes.base import EventQueue
from tachograph.system import procfs

INHERITED, WORKERS = 320 * MIB, 3


class FakeMember:
    def __init__(self, key):
        self.key = self.pid = key
        self.stat = procfs.stat_of(os.getpid())._replace(rss_pages=INHERITED // procfs.PAGE)
        self.row = Process(rss_anon=INHERITED)
        self.anon_elsewhere, self.anon_pooled = INHERITED if key else 0, 0

    def expire(self):
        pass


class ForkedJob:
    """A parent and its workers, which copy the same pages. It stands in for the probe of processes."""

    def __init__(self, monkeypatch, sweep_seconds, limit=None):
        self.members = {key: FakeMember(key) for key in range(1 + WORKERS)}
        self.now = self.spent = self.copied = self.faulted = 0
        self.is_dying = False
        self.sweep_times, self.totals_seen = [], []
        self._sweep_seconds = sweep_seconds
        self.held_at_reads, self.copied_in_a_read = [], 0
        reader = SimpleNamespace(read=lambda: Cgroup(memory_anon=self.held, memory_max=limit))
        monkeypatch.setattr(cgroup, "CgroupReader", lambda located: reader)
        self._cgroup = cgroup.CgroupProbe({"memory": None}, lambda: self.now)
        self._probe = pss.PssProbe(self, self._cgroup, EventQueue(lambda: self.now))
        kernel = SimpleNamespace(of_process=self._rollup, stat_of=self._stat)
        monkeypatch.setattr(pss, "procfs", kernel)
        monkeypatch.setattr(pss, "time", SimpleNamespace(thread_time=lambda: self.spent))

    @property
    def held(self):
        return INHERITED + WORKERS * self.copied

    @property
    def totals(self):
        memory = sum(INHERITED - member.anon_elsewhere for member in self.members.values())
        return JobTotals(cpu_ms=round(self.now * 1000), memory=memory)

    def run(self, seconds, step, copies=0, churns=0):
        """`copies` and `churns` are bytes a second a worker. Churned pages are touched and unmapped."""
        for _ in range(round(seconds / step)):
            self.now += step
            self.copied += round(copies * step)
            self.faulted += round((copies + churns) * step)
            for key, member in self.members.items():
                faults = self.faulted // procfs.PAGE if key else 0
                member.stat = member.stat._replace(cpu_ms=round(self.now * 1000), minor_faults=faults)
            self._cgroup.read()
            if rows := self._probe.read()[Pss]:
                self.totals_seen.append(sum(row.pss_anon for row in rows.values()))

    def _stat(self, pid):
        return None if self.is_dying else self.members[pid].stat

    def _rollup(self, pid, name):
        self.held_at_reads.append(self.held)
        self.copied += self.copied_in_a_read
        if pid == 0:
            self.spent += self._sweep_seconds
            self.sweep_times.append(self.now)
        share = self.copied + (INHERITED - self.copied) // len(self.members)
        sizes = {"Rss": INHERITED, "Pss": share, "Pss_Anon": share, "Anonymous": INHERITED}
        sizes["Private_Dirty"] = self.copied
        return "".join(f"{label}: {size // 1024} kB\n" for label, size in sizes.items()).encode()


@pytest.mark.parametrize("sweep_seconds", [0.005, 0.04, 1])
@pytest.mark.parametrize("copying_seconds", [2, 8, 60])
@pytest.mark.parametrize("quiet_seconds", [0, 600])
def test_copying_is_followed_whatever_a_sweep_costs(
    monkeypatch, sweep_seconds, copying_seconds, quiet_seconds
):
    job = ForkedJob(monkeypatch, sweep_seconds)
    job.run(1 + quiet_seconds, step=0.25)
    job.run(copying_seconds, step=0.25, copies=140 * MIB / copying_seconds)
    assert job.totals_seen[0] == INHERITED
    assert job.totals_seen[-1] > 0.9 * (INHERITED + WORKERS * job.copied)


@pytest.mark.parametrize("sweep_seconds", [0.005, 1])
@pytest.mark.parametrize("is_dying", [False, True], ids=["sweeps kept", "sweeps dropped"])
def test_faults_that_copy_nothing_add_a_few_sweeps_and_then_none(monkeypatch, sweep_seconds, is_dying):
    def sweeps(churns):
        job = ForkedJob(monkeypatch, sweep_seconds)
        job.run(1, step=1)
        job.is_dying = is_dying
        job.run(2 * HOUR, step=5, churns=churns)
        return len(job.sweep_times), sum(time > HOUR for time in job.sweep_times)

    (calm_total, calm_late), (total, late) = sweeps(0), sweeps(500 * MIB)
    assert total <= calm_total + 8 and late <= calm_late + 1


@pytest.mark.parametrize("copying_seconds", [2, 8, 60])
def test_no_process_is_read_just_before_a_kill(monkeypatch, copying_seconds):
    limit, copies = INHERITED + WORKERS * 140 * MIB, 140 * MIB / copying_seconds
    job = ForkedJob(monkeypatch, sweep_seconds=0.005, limit=limit)
    job.run(1, step=0.1)
    job.run(copying_seconds, step=0.1, copies=copies)
    job.run(100, step=0.1)  # it thrashes there
    assert (limit + INHERITED) / 2 < max(job.held_at_reads) < limit - WORKERS * copies * 0.5


def test_a_sweep_is_given_up_when_a_spike_begins(monkeypatch):
    job = ForkedJob(monkeypatch, sweep_seconds=0.005, limit=INHERITED + WORKERS * 100 * MIB)
    job.copied_in_a_read = 50 * MIB
    job.run(0.5, step=0.25)
    assert job.held_at_reads == [INHERITED] and not job.totals_seen
