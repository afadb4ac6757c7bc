"""The series that a timeline is drawn from, and their names."""

from __future__ import annotations

import numpy as np

from tachograph.record.run import Recording
from tachograph.record.sample_arrays import Samples, Table
from tachograph.record.tables import Cgroup, Gpu, GpuAllocator, Host, Process
from tachograph.timeline import metrics, points
from tachograph.timeline.metrics import Metrics
from tachograph.timeline.points import Points

HOST_USED, HOST_TOTAL = "host:used", "host:total"
HELD, LIMIT = "container:held", "container:limit"  # held: anonymous and shared memory
ANONYMOUS, SHARED, CACHE = f"{HELD}/anonymous", f"{HELD}/shared", f"{HELD}/cache"
CURRENT = "container:current"
JOB = "job"  # its layers are named by process id

# In any one stretch of the index. The rest still count towards the job's total.
_MAX_PROCESSES = 48

_OVERVIEW_GPU_COLUMNS = ("utilization", "memory_used", "memory_total")
_DETAILED_GPU_COLUMNS = (*_OVERVIEW_GPU_COLUMNS, "job_memory")


def of_gpu(key: int, column: str) -> str:
    """The name of the series for one column of one GPU."""
    return f"gpu:{key}:{column}"


def is_overview(name: str) -> bool:
    """Whether the heat map needs this series."""
    return (
        name.endswith(_OVERVIEW_GPU_COLUMNS)
        if name.startswith("gpu:")
        else name in (HOST_USED, HOST_TOTAL, HELD, LIMIT)
    )


def overview(found: Points) -> Points:
    """The same points with only the series that the heat map needs."""
    return found.only(set(filter(is_overview, found.names)))


def read(recording: Recording, samples: Samples, is_detailed: bool = True) -> Points:
    """The series of these samples. Unless `is_detailed`, only those that the heat map needs."""
    gpus, cgroup = samples[Gpu], samples[Cgroup]
    anonymous, shared = cgroup.one("memory_anon"), cgroup.one("memory_shmem")
    values = {
        of_gpu(key, column): gpus.of_key(gpus[column], key)
        for key in np.unique(gpus.keys).tolist()
        for column in (_DETAILED_GPU_COLUMNS if is_detailed else _OVERVIEW_GPU_COLUMNS)
    }
    values |= {
        HOST_USED: metrics.host_memory_used(samples[Host]),
        HOST_TOTAL: samples[Host].one("memory_total"),
        HELD: anonymous + metrics.or_zero(shared),
        LIMIT: cgroup.one("memory_max"),
    }
    if is_detailed:
        allocators = samples[GpuAllocator]
        values |= {
            of_gpu(key, column): allocators.of_key(allocators[column], key)
            for key in np.unique(allocators.keys).tolist()
            for column in ("reserved", "high")
        }
        values |= {
            ANONYMOUS: anonymous,
            SHARED: shared,
            CACHE: np.maximum(0, cgroup.one("memory_file") - metrics.or_zero(shared)),
            CURRENT: cgroup.one("memory_current"),
            **_by_process(samples[Process]),
            **metrics.published(recording, samples),
        }
    return points.of_samples(samples.times, values)


def with_fewer_processes(found: Points, count: int = _MAX_PROCESSES) -> Points:
    """The same points with only the layers of the `count` largest processes."""
    rest = [name for name in found.names if not name.startswith(JOB + "/")]
    if len(found.names) - len(rest) <= count:
        return found
    return found.only({*rest, *found.largest_layers(JOB, count)})


def _by_process(table: Table) -> Metrics:
    memory = metrics.process_memory(table)
    starts = np.flatnonzero(np.diff(table.keys, prepend=-1))
    largest = np.argsort(-np.fmax.reduceat(memory, starts), kind="stable")[:_MAX_PROCESSES]
    keys = np.sort(table.keys[starts[largest]]).tolist()
    return {JOB: table.total(memory), **{f"{JOB}/{key}": table.of_key(memory, key) for key in keys}}
