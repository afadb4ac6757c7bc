"""`--stall-timeout`: for how long a job has shown no sign of work. Any doubt counts as work."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tachograph.analysis import thresholds
from tachograph.analysis.conditions import gpu_is_busy
from tachograph.record.metrics import TOP_PROCESS
from tachograph.record.tables import Gpu, Host, JobTotals, Process, Sample
from tachograph.recorder.sampler.stacks.stillness import Still

_SOCKET_LOOKS = 8  # in the second half of a timeout


class Signs(NamedTuple):
    """What the other probes know."""

    still: Still | None
    stepped_at: float | None  # the time of the last step or collective
    has_peers: bool  # whose collectives keep a GPU busy even as they wait


class _Allowance:
    """Tells when a counter has risen by more than polling and trackers explain."""

    def __init__(self) -> None:
        self._last: tuple[float, float] | None = None
        self._backlog = 0.0

    def is_exceeded(self, time: float, count: float, rate: float) -> bool:
        then, before = self._last or (time, count)
        self._last, burst = (time, count), rate * thresholds.STANDSTILL_SECONDS
        backlog = max(0.0, self._backlog + max(0, count - before) - rate * (time - then))
        self._backlog = min(backlog, burst)
        return backlog > burst


class StallTimer:
    """Follows the job a sample at a time."""

    def __init__(self, timeout: float, interval: float, socket_bytes: Callable[[], dict[int, int]]) -> None:
        self.since = 0.0
        self._timeout, self._interval, self._socket_bytes = timeout, interval, socket_bytes
        self._cpu, self._io, self._output = (_Allowance() for _ in range(3))
        self._last_time = 0.0
        self._was_runnable = False
        self._sockets: tuple[float, dict[int, int]] | None = None

    def is_overdue(self, sample: Sample, signs: Signs) -> bool:
        now = sample.time
        if self._is_at_work(sample, signs):
            self.since = now
        self.since = max(self.since, signs.stepped_at or 0, signs.still.since if signs.still else 0)
        if now - self.since < self._timeout / 2:
            self._sockets = None
        elif self._is_on_the_network(sample):
            self.since = now
        self._last_time = now
        return now - self.since >= self._timeout

    def _is_at_work(self, sample: Sample, signs: Signs) -> bool:
        now, job, still = sample.time, sample.row(JobTotals), signs.still
        spinning = still.spinning if still else 0
        cores = thresholds.IDLE_CPU_MS_PER_SECOND / 1000
        if still:
            cores = thresholds.STANDSTILL_CORES + thresholds.SPINNING_RANK_CORES * spinning
        # A job that has shown no steps may be getting on with anything that can be seen.
        chatter = 0 if signs.stepped_at is None else thresholds.STALL_CHATTER_BYTES_PER_SECOND
        is_runnable = not spinning and any(row.is_runnable for row in sample.rows(Process).values())
        was_runnable, self._was_runnable = self._was_runnable, is_runnable
        gpus = (it for it in sample.rows(Gpu).values() if it.job_processes != 0)
        return any(
            [
                job.cpu_ms is None,
                now - self._last_time > thresholds.UNWATCHED_SECONDS + self._interval,
                sample.row(Process, TOP_PROCESS).is_suspended,
                self._cpu.is_exceeded(now, (job.cpu_ms or 0) / 1000, cores),
                self._io.is_exceeded(now, job.io_bytes or 0, chatter),
                self._output.is_exceeded(now, job.output_bytes or 0, chatter),
                is_runnable and was_runnable,  # on a busy machine it may get hardly any CPU
                gpu_is_busy(sample) and not signs.has_peers,
                any((it.memory_utilization or 0) >= thresholds.STALL_GPU_MEMORY_PERCENT for it in gpus),
            ]
        )

    def _is_on_the_network(self, sample: Sample) -> bool:
        """Asking costs milliseconds, so it is done only once the job looks stuck."""
        now, rate = sample.time, thresholds.STALL_CHATTER_BYTES_PER_SECOND
        then, before = self._sockets or (now, None)
        is_last_look = now - self.since >= self._timeout
        if before is not None and now - then < self._timeout / 2 / _SOCKET_LOOKS and not is_last_look:
            return False
        try:
            counts = self._socket_bytes()
        except OSError:
            host = sample.row(Host)
            counts = {0: (host.network_received or 0) + (host.network_sent or 0)}
        self._sockets = now, counts
        moved = sum(size - before.get(key, 0) for key, size in counts.items()) if before is not None else 0
        return moved > rate * max(now - then, 1)
