"""Reads a job's cgroups. For each resource, the limit that counts is the one with least room left."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple, Optional

from tachograph.record.tables import Cgroup
from tachograph.system import cgroups
from tachograph.system.procfs import KernelFile, field, stalled_usec

_NO_LIMIT_V1 = 1 << 62  # v1 writes "no limit" as a number above this
_DEFAULT_PERIOD_USEC = 100_000

_STAT_V1 = {
    "memory_anon": b"total_rss ",
    "memory_file": b"total_cache ",
    "memory_inactive_file": b"total_inactive_file ",
    "memory_shmem": b"total_shmem ",
    "memory_swap": b"total_swap ",
}
_STAT_V2 = {
    "memory_anon": b"anon ",
    "memory_file": b"file ",
    "memory_inactive_file": b"inactive_file ",
    "memory_shmem": b"shmem ",
}

_Values = dict[str, Optional[int]]


class _Level(dict[str, KernelFile]):
    """The files of one cgroup, opened on first use."""

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def __missing__(self, name: str) -> KernelFile:
        return self.setdefault(name, KernelFile(f"{self.folder}/{name}"))


class CgroupReader:
    """Reads the memory, CPU, pids and pressure files of cgroup v1 or v2 into one row."""

    def __init__(self, located: cgroups.Cgroups) -> None:
        self._versions = {name: hierarchy.version for name, hierarchy in located.items()}
        self._levels = {name: [_Level(folder) for folder in found.levels] for name, found in located.items()}
        if "memory" in located:
            counting = cgroups.counting_folder(located["memory"])
            folders = located["memory"].levels
            self._levels["memory"] = self._levels["memory"][folders.index(counting) :] if counting else []
        unified = self._levels.get(cgroups.UNIFIED)
        # Only the root lacks this file, and the root's pressure is the host's.
        self._pressure = (
            unified[0] if unified and os.path.exists(f"{unified[0].folder}/cgroup.events") else None
        )

    def read(self) -> Cgroup:
        values: _Values = {}
        if levels := self._levels.get("memory"):
            values |= _memory(levels, self._versions["memory"])
        if levels := self._levels.get("cpu"):
            values |= _cpu(levels, self._versions["cpu"])
        if levels := self._levels.get("pids"):
            values |= _pids(levels)
        if self._pressure is not None:
            for resource in ("cpu", "memory", "io"):
                values[f"pressure_{resource}_usec"] = stalled_usec(
                    self._pressure[f"{resource}.pressure"].read()
                )
        return Cgroup(**values)


class _MemoryNames(NamedTuple):
    limit: str
    usage: str
    peak: str
    in_stat: dict[str, bytes]


_V1 = _MemoryNames("memory.limit_in_bytes", "memory.usage_in_bytes", "memory.max_usage_in_bytes", _STAT_V1)
_V2 = _MemoryNames("memory.max", "memory.current", "memory.peak", _STAT_V2)


def _tightest_memory(levels: Sequence[_Level], names: _MemoryNames) -> tuple[int, int | None]:
    """The level whose working set is nearest its limit. Usage would favour one that is full of cache."""
    limits = ((depth, level[names.limit].number()) for depth, level in enumerate(levels))
    limited = [(depth, limit) for depth, limit in limits if limit is not None and limit < _NO_LIMIT_V1]
    if len(limited) < 2:
        return limited[0] if limited else (0, None)

    def room(candidate: tuple[int, int]) -> int:
        level = levels[candidate[0]]
        inactive = field(level["memory.stat"].read(), names.in_stat["memory_inactive_file"]) or 0
        return candidate[1] - (level[names.usage].number() or 0) + inactive

    return min(limited, key=room)


def _memory(levels: Sequence[_Level], version: int) -> _Values:
    names = _V1 if version == 1 else _V2
    depth, limit = _tightest_memory(levels, names)
    level = levels[depth]
    stat = level["memory.stat"].read()
    # Inside a container on v1, this is all that shows of a limit on an ancestor.
    inherited = field(stat, b"hierarchical_memory_limit ")
    if inherited is not None and inherited < (limit or _NO_LIMIT_V1):
        limit = inherited
    return {
        "memory_level": depth,
        "memory_max": limit,
        "memory_current": level[names.usage].number(),
        "memory_peak": level[names.peak].number(),
        **{column: field(stat, label) for column, label in names.in_stat.items()},
        **(_only_v1 if version == 1 else _only_v2)(level, levels[0]),
    }


def _only_v1(limiting: _Level, own: _Level) -> _Values:
    hits, hits_with_swap = limiting["memory.failcnt"].number(), limiting["memory.memsw.failcnt"].number()
    return {
        "memory_limit_hits": None if hits is None else hits + (hits_with_swap or 0),
        # Counted in the victim's own cgroup, and never passed up.
        "oom_kill": field(own["memory.oom_control"].read(), b"oom_kill "),
    }


def _only_v2(limiting: _Level, own: _Level) -> _Values:
    events = limiting["memory.events"].read()
    return {
        "memory_swap": limiting["memory.swap.current"].number(),
        "memory_limit_hits": field(events, b"max "),
        "oom": field(events, b"oom "),
        # An ancestor's count would include kills in other jobs.
        "oom_kill": field(events if own is limiting else own["memory.events"].read(), b"oom_kill "),
    }


def _cpu_quota(level: _Level, version: int) -> tuple[int, int] | None:
    if version == 1:
        quota = level["cpu.cfs_quota_us"].number()
        return (quota, level["cpu.cfs_period_us"].number() or _DEFAULT_PERIOD_USEC) if quota else None
    words = level["cpu.max"].read().split()
    return (int(words[0]), int(words[1])) if words and words[0].isdigit() else None


def _cpu(levels: Sequence[_Level], version: int) -> _Values:
    quotas = [(found, level) for level in levels if (found := _cpu_quota(level, version))]
    tightest = min(quotas, key=lambda pair: pair[0][0] / pair[0][1], default=None)
    (quota, period), level = tightest or ((None, None), levels[0])
    stat = level["cpu.stat"].read()
    if version == 1:
        nanoseconds = level["cpuacct.usage"].number(), field(stat, b"throttled_time ")
        usage, throttled = (None if value is None else value // 1000 for value in nanoseconds)
    else:
        usage, throttled = field(stat, b"usage_usec "), field(stat, b"throttled_usec ")
    return {
        "cpu_quota_usec": quota,
        "cpu_period_usec": period,
        "cpu_usage_usec": usage,
        "cpu_throttled_usec": throttled,
        "cpu_nr_periods": field(stat, b"nr_periods "),
        "cpu_nr_throttled": field(stat, b"nr_throttled "),
    }


def _pids(levels: Sequence[_Level]) -> _Values:
    limited = [
        (limit, level["pids.current"].number() or 0, level)
        for level in levels
        if (limit := level["pids.max"].number()) is not None
    ]
    if not limited:
        return {"pids_current": levels[0]["pids.current"].number()}
    limit, current, level = min(limited, key=lambda found: found[0] - found[1])
    # Depending on the kernel, a refusal is counted where the fork was tried or where the limit is.
    refusals = [field(counting["pids.events"].read(), b"max ") for counting in (levels[0], level)]
    refused = max((count for count in refusals if count is not None), default=None)
    return {"pids_max": limit, "pids_current": current, "pids_refused": refused}
