"""What a sample holds: tables of raw integers. Sizes are bytes, and unknown is None.

Class and field names are part of the stored format. Add freely; never rename. Fields that change
most often come first, because the first six of a row are flagged in one byte.
"""

from __future__ import annotations

from typing import NamedTuple, Optional, TypeVar

Row = tuple[Optional[int], ...]
Tables = dict[type[Row], dict[int, Row]]
AnyRow = TypeVar("AnyRow", bound=Row)


class Cgroup(NamedTuple):
    """The job's cgroup. Each resource is read from the ancestor that has least room left for it."""

    memory_current: int | None = None
    memory_anon: int | None = None
    memory_file: int | None = None  # includes shmem
    memory_inactive_file: int | None = None
    memory_shmem: int | None = None
    cpu_usage_usec: int | None = None
    cpu_nr_periods: int | None = None
    cpu_nr_throttled: int | None = None
    cpu_throttled_usec: int | None = None
    pressure_cpu_usec: int | None = None
    pressure_memory_usec: int | None = None
    pressure_io_usec: int | None = None
    pids_current: int | None = None
    memory_peak: int | None = None  # the kernel's own: includes cache, and time before the job
    memory_swap: int | None = None
    memory_max: int | None = None
    memory_level: int | None = None  # how many levels above the job's own cgroup
    memory_limit_hits: int | None = None  # also rises on harmless reclaim
    oom: int | None = None  # times the limit was exhausted; v2 only
    oom_kill: int | None = None
    cpu_quota_usec: int | None = None
    cpu_period_usec: int | None = None
    pids_max: int | None = None
    pids_refused: int | None = None

    @property
    def memory_held(self) -> int | None:
        """What the kernel cannot free by dropping cache."""
        return None if self.memory_anon is None else self.memory_anon + (self.memory_shmem or 0)

    @property
    def working_set(self) -> int | None:
        if self.memory_current is None or self.memory_inactive_file is None:
            return None
        return max(0, self.memory_current - self.memory_inactive_file)

    @property
    def quota_cpus(self) -> float | None:
        if not self.cpu_quota_usec or not self.cpu_period_usec:
            return None
        return self.cpu_quota_usec / self.cpu_period_usec


class Neighbours(NamedTuple):
    """Processes that share the job's OOM counter but are not the job's."""

    present: int | None = None
    departed: int | None = None


class Host(NamedTuple):
    """The whole machine."""

    memory_available: int | None = None
    cpu_busy_ms: int | None = None
    cpu_total_ms: int | None = None
    cpu_iowait_ms: int | None = None
    pressure_cpu_usec: int | None = None
    network_received: int | None = None
    network_sent: int | None = None
    disk_read: int | None = None
    disk_written: int | None = None
    pressure_io_usec: int | None = None
    pressure_memory_usec: int | None = None
    swap_used: int | None = None
    swap_total: int | None = None
    memory_total: int | None = None


class Shm(NamedTuple):
    """The job's /dev/shm."""

    used: int | None = None
    total: int | None = None


class Disk(NamedTuple):
    """A file system, keyed by the `id` of a `disk` event."""

    free: int | None = None
    inodes_free: int | None = None
    total: int | None = None


class JobTotals(NamedTuple):
    """All the job's processes together. Counters include those that have ended."""

    cpu_ms: int | None = None
    memory: int | None = None  # anonymous and shared memory, each page once
    io_bytes: int | None = None
    output_bytes: int | None = None


class Peaks(NamedTuple):
    """The highest values so far, so that reading only some samples loses no peak."""

    job_memory: int | None = None
    shm_used: int | None = None
    gpu_memory: int | None = None  # the job's, on any one GPU


class Process(NamedTuple):
    """One of the job's processes, keyed by the `id` of a `process` event, since pids are reused."""

    cpu_ms: int | None = None
    rss_anon: int | None = None
    state: int | None = None  # the code point of the kernel's letter
    rss_shmem: int | None = None
    rss_file: int | None = None
    fds: int | None = None
    threads: int | None = None
    anon_elsewhere: int | None = None  # the part of rss_anon that is charged to other processes
    shmem_share: int | None = None  # the part of rss_shmem that is charged to this one
    fds_shm: int | None = None
    fd_limit: int | None = None
    waits_on_fuse: int | None = None  # for an answer from a FUSE mount, which the kernel shows as plain sleep

    @property
    def is_runnable(self) -> bool:
        return self.state == ord("R")

    @property
    def is_in_disk_sleep(self) -> bool:
        return self.state == ord("D")

    @property
    def is_suspended(self) -> bool:
        return self.state in (ord("T"), ord("t"))

    @property
    def waits_for_storage(self) -> bool:
        return self.is_in_disk_sleep or bool(self.waits_on_fuse)

    @property
    def memory(self) -> int | None:
        """Anonymous and shared memory that adds up across processes."""
        if self.rss_anon is None:
            return None
        return max(0, self.rss_anon - (self.anon_elsewhere or 0)) + (self.shmem_share or 0)

    @property
    def resident(self) -> int:
        """What the OOM killer weighs, page cache aside."""
        return (self.rss_anon or 0) + (self.rss_shmem or 0)


class Pss(NamedTuple):
    """The latest walk of a process's page tables. Keyed like `Process`."""

    sweep: int | None = None  # rows with the same number were read together
    anon: int | None = None
    pss_anon: int | None = None
    pss: int | None = None


class Gpu(NamedTuple):
    """A GPU, keyed by the `id` of a `gpu` event."""

    utilization: int | None = None
    memory_utilization: int | None = None
    memory_used: int | None = None
    power_mw: int | None = None
    temperature: int | None = None
    sm_clock_mhz: int | None = None
    job_memory: int | None = None
    clock_reasons: int | None = None
    job_processes: int | None = None
    memory_total: int | None = None
    power_limit_mw: int | None = None
    sm_clock_max_mhz: int | None = None


class HeapSite(NamedTuple):
    """What one site holds. It is in the heap's own file, keyed by a `site` of the file beside it."""

    bytes: int | None = None
    resident: int | None = None
    newest_ms: int | None = None  # when its latest large block was allocated; only at a death
    small_objects: int | None = None  # the part of `bytes` that Python may have handed to another line


class HeapTotals(NamedTuple):
    """A process's heap as a whole. It is in the heap's own file, keyed by pid, and by 0 for the job."""

    memory: int | None = None  # as in `Process` and `JobTotals`, at the same moment
    unlisted: int | None = None  # at sites too small to store
    retained: int | None = None  # freed, but kept by glibc
    has_died: int | None = None
    peak_at_ms: int | None = None  # the time of the snapshot at which the job held most


HEAP_TABLES = (HeapSite, HeapTotals)
TABLES = (Cgroup, Neighbours, Host, Shm, Disk, JobTotals, Peaks, Process, Pss, Gpu)


class Sample(NamedTuple):
    """Every table's rows at one moment."""

    time: float  # seconds since the recorder started
    tables: Tables

    def rows(self, table: type[AnyRow]) -> dict[int, AnyRow]:
        return self.tables.get(table, {})  # type: ignore[return-value]

    def row(self, table: type[AnyRow], key: int = 0) -> AnyRow:
        """One row; every field of an absent row is unknown."""
        return self.rows(table).get(key) or table()

    @property
    def memory_seen(self) -> int:
        """The memory of the job's processes that it shows. 0 where it shows none."""
        return self.row(JobTotals).memory or 0


def row_of(table: type[AnyRow], columns: dict[str, int | None] | None) -> AnyRow:
    """A row from its values by column, as an event stores them."""
    fields: tuple[str, ...] = table._fields  # type: ignore[attr-defined]
    return table._make(map((columns or {}).get, fields))  # type: ignore[attr-defined,no-any-return]
