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


class Footprint(NamedTuple):
    """What the recorder itself holds under the job's memory limit."""

    processes: int | None = None  # their anonymous memory
    heap_files: int | None = None  # where those are in a tmpfs

    @property
    def total(self) -> int:
        """Of what is known."""
        return sum(filter(None, self))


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
    thread_is_runnable: int | None = None  # any of them; looked for only in an idle job on a busy host

    @property
    def is_runnable(self) -> bool:
        return self.state == ord("R") or bool(self.thread_is_runnable)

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


class GpuAllocator(NamedTuple):
    """What PyTorch's allocators in all the job's processes have of a GPU. Keyed like `Gpu`."""

    low: int = 0  # the least and the most that tensors held, since the sample before
    high: int = 0
    reserved: int = 0


class Steps(NamedTuple):
    """A counter that the job prints, such as a progress bar. The key only tells counters apart."""

    done: int | None = None  # since it was first seen, through any restarts at an epoch's end
    at_ms: int | None = None  # when it was last seen to move
    moves: int | None = None  # how often it has been


class Standstill(NamedTuple):
    """The job's steps and collectives have stopped, and all its main threads are waiting in one place."""

    since_ms: int | None = None


class Overdue(NamedTuple):
    """The job has made no progress here for as long as `--stall-timeout` allows."""

    ranks: int = 0  # how many it has had on this node


class HeapSite(NamedTuple):
    """What one site holds. It is in the heap's own file, keyed by a `site` of the file beside it."""

    bytes: int | None = None
    resident: int | None = None
    newest_ms: int | None = None  # when its latest large block was allocated; only at a death
    small_objects: int | None = None  # the part of `bytes` that Python may have handed to another line
    block_size: int | None = None  # the mean size of its blocks, weighted by their bytes


class HeapTotals(NamedTuple):
    """A process's heap as a whole. It is in the heap's own file, keyed by pid, and by 0 for the job."""

    memory: int | None = None  # as in `Process` and `JobTotals`, at the same moment
    unlisted: int | None = None  # at sites too small to store
    retained: int | None = None  # freed, but kept by glibc
    has_died: int | None = None
    peak_at_ms: int | None = None  # the time of the snapshot at which the job held most


class GpuPool(NamedTuple):
    """What one process's allocator has of one GPU. It is in the GPU heap's own file, keyed by a `pool`."""

    allocated: int = 0
    reserved: int = 0
    peak: int = 0
    reserved_at_peak: int = 0
    peak_at_ms: int = 0  # when the recorder first saw it
    has_died: int = 0
    pid: int = 0
    gpu: int = 0  # the key of its `Gpu`
    failures: int = 0  # the rest is about the latest
    failed_at_ms: int = 0
    asked: int = 0
    allocated_at_failure: int = 0
    reserved_at_failure: int = 0
    failed_site: int = 0
    level_passes: int = 0  # the most passes through any one site that did not begin with more than the last


class GpuSite(NamedTuple):
    """What one site holds. It is in the same file, keyed by a `site`. A pass is one call of the model."""

    bytes: int = 0
    at_peak: int = 0
    at_failure: int = 0  # the rest is as it was then too
    earlier_most: int = 0  # in any pass but its latest
    gain: int = 0  # over the passes counted in `rises`
    passes: int = 0
    rises: int = 0  # passes that began with more than the one before, since the last that began with less


class CollectiveCount(NamedTuple):
    """One process's calls at one site. It is in the collectives' own file, keyed by a `site`."""

    begun: int | None = None


class CollectiveStart(NamedTuple):
    """One call, in the same file. The key means nothing."""

    number: int | None = None
    site: int | None = None
    time_us: int | None = None


class Summary(NamedTuple):
    """What the samples showed from one of them to a later one. It is in the summary's own file.

    A time or a count is what was seen, so it is 0 where the samples do not tell.
    """

    duration_ms: int = 0  # it ends at the time of its frame
    watched_ms: int = 0  # the part of that which samples stand for. Times read from states are parts of this.
    samples: int = 0
    cpu_ms: int = 0
    runnable_ms: int = 0  # in which some process ran or wanted to
    host_busy_ms: int = 0
    host_total_ms: int = 0
    memory_low: int = 0
    memory_low_ago_ms: int = 0
    memory_high: int = 0
    memory_high_ago_ms: int = 0
    tmpfs_files: int | None = None  # the lowest
    host_available: int | None = None  # the lowest
    host_short_ms: int = 0  # of memory
    signs: int = 0  # samples that were not silent
    longest_silence_ms: int = 0
    storage_ms: int = 0  # in which some process waited for storage
    disk_wait_ms: int = 0  # in which more did so than ran
    disk_wait_samples: int = 0
    throttled_ms: int = 0  # in periods that used the CPU quota up
    throttle_wait_ms: int = 0  # added up over the cores
    quota_millicores: int | None = None
    # For how long a state held without a break from its start, and up to its end:
    silent_head_ms: int = 0
    silent_tail_ms: int = 0
    idle_head_ms: int = 0
    idle_tail_ms: int = 0
    disk_wait_head_ms: int = 0
    disk_wait_tail_ms: int = 0
    cgroup_full_head_ms: int = 0
    cgroup_full_tail_ms: int = 0
    host_full_head_ms: int = 0
    host_full_tail_ms: int = 0
    # The latest walk of page tables, added up over the processes that are large enough to share much:
    sweep: int | None = None
    sharers: int = 0
    sharer_keys: int = 0  # with their number, it tells one set of workers from the next
    sharer_pss: int = 0
    sharer_anon: int = 0


class GpuSummary(NamedTuple):
    """The job's use of one GPU in the same stretch. Keyed like `Gpu`."""

    busy_ms: int = 0  # in which a kernel ran
    used_ms: int = 0  # in which the job was on it
    measured_ms: int = 0  # the part of that with a known utilization
    slowed_ms: int = 0


SUMMARY_TABLES = (Summary, GpuSummary)
COLLECTIVE_TABLES = (CollectiveCount, CollectiveStart)
GPU_HEAP_TABLES = (GpuPool, GpuSite)
HEAP_TABLES = (HeapSite, HeapTotals)
TABLES = (
    Cgroup,
    Neighbours,
    Host,
    Shm,
    Disk,
    JobTotals,
    Peaks,
    Process,
    Pss,
    Gpu,
    Footprint,
    Steps,
    Standstill,
    GpuAllocator,
    Overdue,
)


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
