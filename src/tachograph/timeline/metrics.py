"""The metrics, derived from raw samples (docs/metrics.md). Every view gets them from here."""

from __future__ import annotations

import numpy as np

from tachograph.record.metrics import TOP_PROCESS
from tachograph.record.metrics import published as published_names
from tachograph.record.run import Recording
from tachograph.record.sample_arrays import Floats, Samples, Table
from tachograph.record.tables import Cgroup, Disk, Gpu, Host, JobTotals, Process, Pss, Shm

Metrics = dict[str, Floats]

_USEC_PER_PERCENT = 10_000  # of a second
_PERCENT_DECIMALS = 2
_TOP_PROCESS_COLUMNS = {
    "proc_rss_anon": "rss_anon",
    "proc_rss_file": "rss_file",
    "proc_rss_shmem": "rss_shmem",
    "proc_threads": "threads",
    "proc_fd_count": "fds",
    "proc_fd_shm": "fds_shm",
    "proc_fd_limit": "fd_limit",
}


def published(recording: Recording, samples: Samples) -> Metrics:
    """The container metrics that the run publishes. With no limit, the bytes stand in for the percentage."""
    names = published_names(recording.metadata)
    every = container(samples) if names else {}
    chosen = {name: every[name] for name in names}
    if names and "cgroup_memory_current" not in names:
        has_no_limit = np.isnan(every["cgroup_memory_max"])
        chosen["cgroup_memory_current"] = np.where(has_no_limit, every["cgroup_memory_current"], np.nan)
    return chosen


def container(samples: Samples) -> Metrics:
    """Every container metric, with a value for each sample."""
    cgroup = {name: samples[Cgroup].one(name) for name in Cgroup._fields}
    shm, processes = samples[Shm], samples[Process]
    is_child = (processes.keys != TOP_PROCESS).astype(np.float64)
    quota = _ratio(cgroup["cpu_quota_usec"], cgroup["cpu_period_usec"])
    return {
        **{f"cgroup_{name}": values for name, values in cgroup.items()},
        "cgroup_memory_percent": _percent(cgroup["memory_current"], cgroup["memory_max"]),
        "cgroup_memory_working_set": np.maximum(0, cgroup["memory_current"] - cgroup["memory_inactive_file"]),
        "cgroup_cpu_quota_cpus": np.where(quota == 0, np.nan, quota),
        "shm_percent": _percent(shm.one("used"), shm.one("total")),
        "shm_total": shm.one("total"),
        "shm_used": shm.one("used"),
        **{name: processes.of_key(processes[own], TOP_PROCESS) for name, own in _TOP_PROCESS_COLUMNS.items()},
        **{f"job_{name}": samples[JobTotals].one(name) for name in JobTotals._fields},
        "proc_children": processes.total(is_child),
        "proc_children_state_d": processes.total(is_child * (processes["state"] == ord("D"))),
        "proc_children_rss_anon": processes.total(is_child * processes["rss_anon"]),
        "proc_children_rss_shmem": processes.total(is_child * processes["rss_shmem"]),
    }


def host(samples: Samples) -> Metrics:
    """The host's metrics, with a value for each sample."""
    table, seconds = samples[Host], _seconds(samples)
    total, used = table.one("memory_total"), host_memory_used(table)

    def increase(column: str) -> Floats:
        return table.of_key(_increase(table.before(column), table[column]))

    def rate(column: str) -> Floats:
        return np.round(_ratio(increase(column), seconds))

    return {
        "host_memory_total": total,
        "host_memory_available": table.one("memory_available"),
        "host_memory_used": used,
        "host_memory_percent": _percent(used, total),
        "host_swap_total": table.one("swap_total"),
        "host_swap_used": table.one("swap_used"),
        "host_cpu_percent": _percent(increase("cpu_busy_ms"), increase("cpu_total_ms")),
        "host_cpu_iowait_percent": _percent(increase("cpu_iowait_ms"), increase("cpu_total_ms")),
        **{
            f"host_pressure_{resource}_percent": np.round(
                rate(f"pressure_{resource}_usec") / _USEC_PER_PERCENT, _PERCENT_DECIMALS
            )
            for resource in ("cpu", "memory", "io")
        },
        **{
            f"host_{column}_per_second": rate(column)
            for column in ("disk_read", "disk_written", "network_received", "network_sent")
        },
    }


def host_memory_used(table: Table) -> Floats:
    return _increase(table.one("memory_available"), table.one("memory_total"))


def disks(samples: Samples) -> Metrics:
    """The file systems' metrics, with a value for each entry of their table."""
    return {f"host_disk_{name}": samples[Disk][name] for name in Disk._fields}


def gpus(samples: Samples) -> Metrics:
    """The GPUs' metrics, with a value for each entry of their table."""
    return {f"gpu_{name}": samples[Gpu][name] for name in Gpu._fields}


def processes(samples: Samples) -> Metrics:
    """The processes' metrics, with a value for each entry of their table."""
    table, swept = samples[Process], samples[Pss]
    entries, swept_entries = (each.keys * len(samples.times) + each.samples for each in (table, swept))
    _, own, in_sweep = np.intersect1d(entries, swept_entries, assume_unique=True, return_indices=True)
    pss = np.full(len(entries), np.nan)
    pss[own] = swept["pss"][in_sweep]
    cpu_ms = _increase(table.before("cpu_ms"), table["cpu_ms"])
    return {
        "process_cpu_percent": _percent(cpu_ms, 1000 * _seconds(samples)[table.samples]),
        "process_memory": process_memory(table),
        "process_pss": pss,
        "process_rss_anon": table["rss_anon"],
        "process_rss_file": table["rss_file"],
        "process_rss_shmem": table["rss_shmem"],
        "process_threads": table["threads"],
        "process_fd_count": table["fds"],
        "process_state_d": (table["state"] == ord("D")).astype(np.float64),
    }


def process_memory(table: Table) -> Floats:
    """`Process.memory`, for each entry of the table."""
    own = np.maximum(0, table["rss_anon"] - or_zero(table["anon_elsewhere"]))
    return own + or_zero(table["shmem_share"])


def or_zero(values: Floats) -> Floats:
    """The values with 0 for NaN, for a term that is absent where there is none of it."""
    return np.where(np.isnan(values), 0, values)


def _seconds(samples: Samples) -> Floats:
    """The time since the sample before."""
    return np.diff(samples.times, prepend=np.nan)


def _increase(old: Floats, new: Floats) -> Floats:
    """How much a counter rose. One that went backwards was reset, and gives no value."""
    return np.where(new < old, np.nan, new - old)


def _ratio(part: Floats, whole: Floats) -> Floats:
    return part / np.where(whole == 0, np.nan, whole)


def _percent(part: Floats, whole: Floats) -> Floats:
    return np.round(_ratio(100 * part, whole), _PERCENT_DECIMALS)
