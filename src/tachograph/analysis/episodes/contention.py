"""Threads that wait for a core."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from tachograph.analysis import thresholds
from tachograph.analysis.episodes import Recurring, shares
from tachograph.analysis.episodes.cpu_throttling import cpu_throttling
from tachograph.analysis.node import NodeModel
from tachograph.analysis.run import RunModel
from tachograph.analysis.summary import reader
from tachograph.analysis.time.mains import timelines
from tachograph.record.stacks import CpuTime


class Rival(Enum):
    """Who had the cores."""

    THREAD_POOLS = "pools"  # of the job's own processes, such as OpenMP's
    PROCESSES = "processes"  # the job's own
    NEIGHBOURS = "neighbours"
    NOBODY = "nobody"  # cores were idle, so its threads were confined to a few


@dataclass(frozen=True)
class Contention(Recurring):
    """The details are the longest episode's."""

    share: float  # of the time in which threads wanted a core
    rival: Rival
    cores: int
    used_cores: float
    wanted_cores: float
    processes: int  # that were busy
    threads: int  # in the busiest of them


def contention(node: NodeModel, run: RunModel) -> Contention | None:
    cores = node.metadata["cpus_available"]
    readings = [
        shares.reading(it.start, it.end, length * waited / (ran + waited), length)
        for it in timelines(run).get(node, ())
        for ran, waited, length in [(*_total(it.cpu)[:2], it.end - it.start)]
        if ran + waited >= thresholds.CONTENTION_CORES * length
    ]
    stretches = shares.episodes_with_share(readings, thresholds.CONTENTION_SHARE, 0)
    if not stretches or not cores or cpu_throttling(node):  # a quota makes threads wait too
        return None
    start, end, episodes = shares.extent(it.episode for it in stretches)
    cpu = next(iter(node.recording.stacks.tallies(lambda thread: False, lambda *_: None, start, end))).cpu
    ran, waited, _ = _total(cpu)
    seconds = max(end - start, ran / cores)  # a process's first reading has all its time since it began
    used, wanted = ran / seconds, (ran + waited) / seconds
    busy = {
        key: it
        for key, it in cpu.items()
        if it.ran + it.waited >= thresholds.CONTENTION_CORES * _life(node, key, start, end)
    }
    pools = [
        it
        for key, it in busy.items()
        if it.ran + it.waited >= thresholds.POOL_CORES * _life(node, key, start, end)
    ]
    in_pools = sum(it.ran + it.waited for it in pools) / seconds
    if used < thresholds.CONTENTION_OWN_SHARE * cores:
        rival = Rival.NEIGHBOURS if _was_host_busy(node, start, end) else Rival.NOBODY
    elif in_pools >= thresholds.POOLS_DEMAND_RATIO * cores:
        rival = Rival.THREAD_POOLS
    elif wanted >= thresholds.PROCESSES_DEMAND_RATIO * cores:
        rival = Rival.PROCESSES
    else:
        return None
    lost = sum(it.bad_seconds for it in stretches)
    # A neighbour comes and goes, and the job's own threads are there in every run.
    least = (
        thresholds.LOST_SECONDS / 2
        if rival in (Rival.THREAD_POOLS, Rival.PROCESSES)
        else thresholds.NEIGHBOUR_LOST_SECONDS
    )
    if lost < max(least, min(thresholds.CONTENTION_RUN_SHARE * node.end, thresholds.CALM_SECONDS)):
        return None
    threads = max((it.threads for it in pools or busy.values()), default=1)
    processes = len(pools if rival is Rival.THREAD_POOLS else busy)
    return Contention(
        start, end, episodes, shares.share_of(stretches), rival, cores, used, wanted, processes, threads
    )


def _total(cpu: dict[int, CpuTime]) -> CpuTime:
    return CpuTime(sum(it.ran for it in cpu.values()), sum(it.waited for it in cpu.values()), 0)


def _life(node: NodeModel, key: int, start: float, end: float) -> float:
    process = node.processes.get(key)
    return max(1, min(end, process.ended or end) - max(start, process.started)) if process else end - start


def _was_host_busy(node: NodeModel, start: float, end: float) -> bool:
    jobs = [it.job for it in reader.overlapping(node, start, end)]
    return sum(it.host_busy_ms for it in jobs) > thresholds.CONTENTION_OWN_SHARE * sum(
        it.host_total_ms for it in jobs
    )
