"""The published metrics, derived from raw samples (docs/metrics.md)."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, Optional

from tachograph.record.run import Recording
from tachograph.record.tables import Cgroup, Disk, Gpu, Host, JobTotals, Process, Pss, Sample, Shm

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
TOP_PROCESS = 0  # the id that the job's top process always has

Unit = Literal["bytes", "percent", "count", "microseconds", "cores"]
_Values = dict[str, Optional[float]]


class Measurement(NamedTuple):
    time: float  # Unix seconds
    node: str
    scope: str
    id: str
    metric: str
    value: float


def published(about: dict[str, Any]) -> tuple[str, ...]:
    """The container metrics that a recorder's settings publish."""
    if not about.get("collect", True):
        return ()
    return DETAILED if about["detailed"] else CORE


def unit_of(metric: str) -> Unit:
    if metric.endswith(("_percent", "_utilization")):
        return "percent"
    if metric.endswith("_usec"):
        return "microseconds"
    if metric.endswith("_cpus"):
        return "cores"
    is_size = re.search("memory|_rss_|_pss|^shm_|swap|disk_(free|total)", metric)
    return "bytes" if is_size and not metric.endswith(("_level", "_hits")) else "count"


def measurements(recording: Recording, everything: bool = False) -> Iterator[Measurement]:
    """Every known value, in order of time. Scope `container` has the published set, unless `everything`."""
    samples = recording.samples  # before the events, which then name everything in them
    labels = {
        kind: {event["id"]: event[label] for event in recording.events if event["event"] == kind}
        for kind, label in (("gpu", "uuid"), ("disk", "mount"), ("process", "pid"))
    }
    node, published = recording.place.node, DETAILED if recording.about["detailed"] else CORE
    before = None
    for sample in samples:
        container = _container(sample)
        if not everything:
            container = _publish(container, published)
        groups: list[tuple[str, object, _Values]] = [
            ("container", "", container),
            ("host", "", _host(sample, before)),
        ]
        groups += [("host", labels["disk"].get(key), _disk(row)) for key, row in sample.rows(Disk).items()]
        groups += [("gpu", labels["gpu"].get(key), _gpu(row)) for key, row in sample.rows(Gpu).items()]
        groups += [
            ("process", labels["process"].get(key), _process(sample, before, key))
            for key in sample.rows(Process)
        ]
        time = round(recording.started_at + sample.time, 3)
        for scope, label, values in groups:
            for metric, value in values.items():
                if value is not None and label is not None:
                    yield Measurement(time, node, scope, str(label), metric, value)
        before = sample


def _publish(values: _Values, names: tuple[str, ...]) -> _Values:
    if values["cgroup_memory_max"] is None:
        names = (*names, "cgroup_memory_current")
    return {name: values.get(name) for name in names}


def _container(sample: Sample) -> _Values:
    cgroup, shm, top = sample.row(Cgroup), sample.row(Shm), sample.row(Process, TOP_PROCESS)
    values: _Values = {
        **{f"cgroup_{name}": value for name, value in cgroup._asdict().items()},
        "cgroup_memory_percent": _percent(cgroup.memory_current, cgroup.memory_max),
        "cgroup_memory_working_set": cgroup.working_set,
        "cgroup_cpu_quota_cpus": cgroup.quota_cpus,
        "shm_percent": _percent(shm.used, shm.total),
        "shm_total": shm.total,
        "shm_used": shm.used,
        "proc_rss_anon": top.rss_anon,
        "proc_rss_file": top.rss_file,
        "proc_rss_shmem": top.rss_shmem,
        "proc_threads": top.threads,
        "proc_fd_count": top.fds,
        "proc_fd_shm": top.fds_shm,
        "proc_fd_limit": top.fd_limit,
        **{f"job_{name}": value for name, value in sample.row(JobTotals)._asdict().items()},
    }
    if sample.rows(Process):
        children = [row for key, row in sample.rows(Process).items() if key != TOP_PROCESS]
        values["proc_children"] = len(children)
        values["proc_children_state_d"] = sum(child.state == ord("D") for child in children)
        values["proc_children_rss_anon"] = sum(child.rss_anon or 0 for child in children)
        values["proc_children_rss_shmem"] = sum(child.rss_shmem or 0 for child in children)
    return values


def _host(sample: Sample, before: Sample | None) -> _Values:
    host, old = sample.row(Host), before.row(Host) if before else Host()
    seconds = sample.time - before.time if before else None
    used = _rise(host.memory_available, host.memory_total)
    cpu_total = _rise(old.cpu_total_ms, host.cpu_total_ms)

    def rate(column: str) -> float | None:
        rise = _rise(getattr(old, column), getattr(host, column))
        return round(rise / seconds) if rise is not None and seconds else None

    return {
        "host_memory_total": host.memory_total,
        "host_memory_available": host.memory_available,
        "host_memory_used": used,
        "host_memory_percent": _percent(used, host.memory_total),
        "host_swap_total": host.swap_total,
        "host_swap_used": host.swap_used,
        "host_cpu_percent": _percent(_rise(old.cpu_busy_ms, host.cpu_busy_ms), cpu_total),
        "host_cpu_iowait_percent": _percent(_rise(old.cpu_iowait_ms, host.cpu_iowait_ms), cpu_total),
        **{
            f"host_pressure_{resource}_percent": _percent(rate(f"pressure_{resource}_usec"), 1_000_000)
            for resource in ("cpu", "memory", "io")
        },
        **{
            f"host_{column}_per_second": rate(column)
            for column in ("disk_read", "disk_written", "network_received", "network_sent")
        },
    }


def _disk(disk: Disk) -> _Values:
    return {f"host_disk_{name}": value for name, value in disk._asdict().items()}


def _gpu(gpu: Gpu) -> _Values:
    return {f"gpu_{name}": value for name, value in gpu._asdict().items()}


def _process(sample: Sample, before: Sample | None, key: int) -> _Values:
    process = sample.row(Process, key)
    cpu_ms = _rise(before.row(Process, key).cpu_ms, process.cpu_ms) if before else None
    return {
        "process_cpu_percent": _percent(cpu_ms, 1000 * (sample.time - before.time)) if before else None,
        "process_memory": process.memory,
        "process_pss": sample.row(Pss, key).pss,
        "process_rss_anon": process.rss_anon,
        "process_rss_file": process.rss_file,
        "process_rss_shmem": process.rss_shmem,
        "process_threads": process.threads,
        "process_fd_count": process.fds,
        "process_state_d": int(process.state == ord("D")),
    }


def _rise(old: int | None, new: int | None) -> int | None:
    """A counter that went backwards was reset, and gives no value."""
    return None if old is None or new is None or new < old else new - old


def _percent(part: float | None, whole: float | None) -> float | None:
    return None if part is None or not whole else round(100 * part / whole, 2)
