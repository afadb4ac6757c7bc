"""Which metrics a run publishes, and their units (docs/metrics.md)."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, Literal

CORE = (
    "cgroup_memory_percent",
    "cgroup_oom_kill",
    "cgroup_cpu_throttled_usec",
    "shm_percent",
    "proc_children_state_d",
)
DETAILED = (
    *CORE,
    "cgroup_memory_current",
    "cgroup_memory_max",
    "cgroup_memory_shmem",
    "cgroup_cpu_nr_throttled",
    "cgroup_cpu_quota_cpus",
    "shm_total",
    "shm_used",
    "proc_rss_anon",
    "proc_rss_file",
    "proc_rss_shmem",
    "proc_threads",
    "proc_fd_count",
    "proc_fd_shm",
    "proc_fd_limit",
    "proc_children",
    "proc_children_rss_anon",
    "proc_children_rss_shmem",
)
COUNTERS = ("cgroup_oom_kill", "cgroup_cpu_throttled_usec", "cgroup_cpu_nr_throttled")  # among those
TOP_PROCESS = 0  # the id that the job's top process always has

Unit = Literal["bytes", "percent", "count", "microseconds", "cores"]


def published(metadata: Mapping[str, Any]) -> tuple[str, ...]:
    """The container metrics that a recorder's settings publish."""
    if not metadata.get("collect", True):
        return ()
    return DETAILED if metadata["detailed"] else CORE


def unit_of(metric: str) -> Unit:
    if metric.endswith(("_percent", "_utilization")):
        return "percent"
    if metric.endswith("_usec"):
        return "microseconds"
    if metric.endswith("_cpus"):
        return "cores"
    is_size = re.search("memory|_rss_|_pss|^shm_|swap|disk_(free|total)", metric)
    return "bytes" if is_size and not metric.endswith(("_level", "_hits")) else "count"
