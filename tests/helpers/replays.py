"""A simulated training node of any length, with planted troubles, recorded by the real writers."""

import random
from typing import NamedTuple

from tachograph.common.units import GIB, HOUR, MIB, MINUTE
from tachograph.record.events import GpuFound
from tachograph.record.tables import Cgroup, Gpu, Host, JobTotals, Neighbours, Peaks, Process, Sample, Shm
from tests.helpers.records import Record

LIMIT, HOST_MEMORY, HOST_CORES, QUOTA_CORES = 128 * GIB, 512 * GIB, 64, 8
_NEW_PROCESS = Process(0, 0, ord("S"), 0, 200 * MIB, 40, 4)


class Phase(NamedTuple):
    """What the job and its machine are doing. The defaults are healthy training."""

    cores: float = 4
    state: str = "R"  # of the top process. The others sleep.
    does_io: bool = True
    utilization: int = 90
    clock_reasons: int = 0
    is_throttled: bool = False
    host_available: int = 400 * GIB
    host_cores_busy: int = 9
    memory: int = 40 * GIB  # without the noise


HEALTHY = Phase()
# By the finding that each is to give.
TROUBLES = {
    "stalled": Phase(cores=0, state="S", does_io=False, utilization=0),
    "disk_wait": Phase(cores=0.2, state="D", utilization=45),
    "cpu_throttled": Phase(cores=QUOTA_CORES, is_throttled=True),
    "gpu_starved": Phase(utilization=12),
    "gpu_throttled": Phase(clock_reasons=0x40),
    "host_memory_pressure": Phase(host_available=9 * GIB),
}
# What healthy jobs do too: how often, for how many seconds, and what. In a minute, only the start is reached.
HABITS = (
    (float("inf"), 8, Phase(cores=QUOTA_CORES, is_throttled=True, utilization=0)),  # imports
    (30 * MINUTE + 7, 40, Phase(cores=1, state="D", utilization=0)),  # a checkpoint
    (2 * HOUR + 11, 3 * MINUTE, Phase(utilization=15)),  # an evaluation
    (47 * MINUTE, MINUTE, TROUBLES["cpu_throttled"]),  # workers that start again
    (53 * MINUTE, 20, TROUBLES["gpu_throttled"]),
    (6 * HOUR + 13, 2 * MINUTE, TROUBLES["stalled"]),  # an upload that backs off
    (19 * MINUTE + 1, 2, TROUBLES["host_memory_pressure"]),  # a neighbour's allocation
)


def habits(time):
    """The phase of a healthy job."""
    for period, seconds, phase in HABITS:
        if time % period < seconds and (time >= period or period == float("inf")):
            return phase
    return HEALTHY


def planted(plants, otherwise=lambda time: HEALTHY):
    """The phase at any time, given a start, an end and a phase for each plant."""
    return lambda time: next((phase for start, end, phase in plants if start < time <= end), otherwise(time))


class Replay:
    """Each sample shows the phase of its moment, and counters have risen by that phase since the last."""

    def __init__(self, run_folder, interval=1, processes=2, gpus=2, **metadata):
        self.record = Record(run_folder, interval=interval, **metadata)
        self.time = 0
        self._interval, self._gpus, self._rng = interval, gpus, random.Random(0)
        self._rows = dict.fromkeys(range(processes), _NEW_PROCESS)
        self._cpu_ms = self._io = self._throttled = self._host_busy_ms = self._peak = 0
        for key in range(1, processes):
            self.record.process(key)
        for key in range(gpus):
            self.record.add(GpuFound(time=0, id=key, uuid=f"GPU-{key}", name="Generated H100"))

    @property
    def keys(self):
        """Those of the live processes."""
        return list(self._rows)

    def restart(self, count):
        """Replaces the newest processes, and returns the new ones' keys."""
        old, new = self.keys[-count:], range(self.keys[-1] + 1, self.keys[-1] + 1 + count)
        for ended, started in zip(old, new):
            self.record.process_ended(self.time, ended, 0)
            self.record.process(started, self.time)
        self._rows = {key: self._rows[key] for key in self.keys[:-count]} | dict.fromkeys(new, _NEW_PROCESS)
        return new

    def play(self, until, phase_at):
        while self.time + self._interval <= until:
            self.sample(self.time + self._interval, phase_at(self.time + self._interval))
        return self

    def sample(self, time, phase):
        """Returns the job's memory."""
        seconds, self.time = time - self.time, time
        self._cpu_ms += 1000 * seconds * phase.cores
        self._io += phase.does_io * int(seconds * MIB)
        self._throttled += phase.is_throttled * round(10 * seconds)
        self._host_busy_ms += round(1000 * seconds * phase.host_cores_busy)
        self._rows = {key: self._process(key, row, phase) for key, row in self._rows.items()}
        held = sum(row.rss_anon for row in self._rows.values())
        self._peak = max(self._peak, held)
        cache = min(max(0, LIMIT - held), 8 * GIB + 4096 * self._rng.randrange(9999))
        cgroup = Cgroup(
            *(held + cache, held, cache, cache // 2, 0),
            cpu_nr_throttled=self._throttled,
            cpu_throttled_usec=self._throttled * 300_000,
            memory_max=LIMIT,
            oom=0,
            oom_kill=0,
            cpu_quota_usec=QUOTA_CORES * 100_000,
            cpu_period_usec=100_000,
        )
        available = phase.host_available - 1024 * self._rng.randrange(10**6)
        host = Host(available, self._host_busy_ms, round(1000 * time * HOST_CORES), memory_total=HOST_MEMORY)
        tables = {
            Cgroup: {0: cgroup},
            Neighbours: {0: Neighbours(0, 0)},
            Host: {0: host},
            Shm: {0: Shm(0, 16 * GIB)},
            JobTotals: {0: JobTotals(int(self._cpu_ms), held, self._io, self._io // 10_000)},
            Peaks: {0: Peaks(self._peak, 0, 60 * GIB)},
            Process: self._rows,
            Gpu: {key: self._gpu(phase) for key in range(self._gpus)},
        }
        self.record.append(Sample(time, tables))
        return held

    def _process(self, key, row, phase):
        """The top process holds what the others do not. Of those, a third change in each sample."""
        if key == 0:
            size = int(phase.memory) // 4096 * 4096 - (len(self._rows) - 1) * GIB
            return row._replace(cpu_ms=int(self._cpu_ms), rss_anon=size, state=ord(phase.state))
        if row.rss_anon and (not phase.does_io or self._rng.random() > 1 / 3):
            return row
        cpu_ms, size = row.cpu_ms + self._rng.randrange(1000), GIB + 4096 * self._rng.randrange(20_000)
        return row._replace(cpu_ms=cpu_ms, rss_anon=size)

    def _gpu(self, phase):
        rng = self._rng
        busy = phase.utilization and phase.utilization + rng.randrange(-9, 10)
        used, power = 60 * GIB + 2 * MIB * rng.randrange(500), rng.randrange(400_000, 700_000)
        heat, clock = (91, 900) if phase.clock_reasons else (rng.randrange(60, 80), 1980)
        fixed = (1, 80 * GIB, 700_000, 1980)
        return Gpu(busy, busy // 2, used, power, heat, clock, used - GIB, phase.clock_reasons, *fixed)
