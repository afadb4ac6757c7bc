"""One recorder's record, as rules and views want to ask about it. Nothing is read until one does."""

from __future__ import annotations

import math
import re
import signal
from bisect import bisect_right
from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any, Protocol, TypeVar

from tachograph.analysis import thresholds
from tachograph.analysis.conditions import mapped_bytes
from tachograph.analysis.series import increase
from tachograph.common.errors import START_FAILED_CODE, exit_code_for
from tachograph.record.events import (
    AnyEvent,
    ContainerExited,
    Event,
    GpuGranted,
    GpuQueued,
    JobExited,
    JobStarted,
    KernelOomKill,
    OomCounted,
    PodPending,
    StartFailed,
    Warned,
)
from tachograph.record.metrics import TOP_PROCESS
from tachograph.record.run import ProcessInfo, Recording
from tachograph.record.schema import Readings
from tachograph.record.tables import AnyRow, Cgroup, JobTotals, Peaks, Sample, Shm, row_of

Result = TypeVar("Result")
Subject = TypeVar("Subject")


class NodeModel:
    """What one recorder saw of the job. Times are seconds since that recorder started."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        is_running = recording.is_running  # before any event is read, since it may end meanwhile
        self.container_exit = recording.first(ContainerExited)
        self.is_running = is_running and not self.container_exit
        self.metadata = recording.metadata
        self.name = recording.place.node
        self.ending = recording.ending
        self.exit = self.ending if isinstance(self.ending, JobExited) else None
        self.cache: dict[object, Any] = {}

    def events(self, kind: type[AnyEvent]) -> list[AnyEvent]:
        return self.recording.events_of(kind)

    def has(self, *kinds: type[Event]) -> bool:
        return self.recording.has(*kinds)

    @property
    def interval(self) -> float:
        return self.metadata["interval"]

    @property
    def platform_exit(self) -> ContainerExited | None:
        """Docker's or Kubernetes's word on an end that the recorder did not see."""
        return None if self.ending else self.container_exit

    @property
    def status(self) -> int | None:
        """The top process's exit code, or minus the signal that ended it."""
        if self.platform_exit:
            # Any other code may be the recorder's own, or made up by the platform after a reboot.
            return {0: 0, exit_code_for(signal.SIGKILL): -signal.SIGKILL}.get(self.platform_exit.status)
        return self.exit.status if self.exit else None

    @property
    def exit_code(self) -> int | None:
        """As a shell would report it."""
        if isinstance(self.ending, StartFailed):
            return START_FAILED_CODE
        if self.platform_exit:
            return self.platform_exit.status
        return self.status if self.status is None or self.status >= 0 else exit_code_for(-self.status)

    @property
    def failed_by_itself(self) -> bool:
        """Whether it failed by its own decision, in which case its output may say why."""
        return self.status is not None and (self.status > 0 or self.status == -signal.SIGABRT)

    @property
    def is_queued_for_gpus(self) -> bool:
        has_left_the_queue = self.ending or self.has(JobStarted, GpuGranted)
        return self.is_running and self.has(GpuQueued) and not has_left_the_queue

    @property
    def is_queued(self) -> bool:
        """Whether it waits for a GPU, or in a cluster for a node."""
        return self.is_queued_for_gpus or (self.is_running and self.has(PodPending))

    @property
    def seconds_queued(self) -> float:
        """For how long it waited for GPUs, if it then started."""
        start = self.recording.first(JobStarted)
        return float(start.time) if start and self.has(GpuQueued) else 0.0

    @cached_property
    def last_sample(self) -> Sample:
        return self.recording.samples.last() or Sample(0, {})

    @cached_property
    def end(self) -> float:
        """When it ended, or else the last moment that anything was recorded."""
        if self.ending:
            return float(self.ending.time)
        return max([self.last_sample.time, *(event.time for event in self.recording.events[-1:])])

    def is_at_the_end(self, time: float) -> bool:
        return self.end - time <= thresholds.TEARDOWN_SECONDS + self.interval

    @property
    def has_lost_sampler(self) -> bool:
        return any(warning.topic == "sampler" for warning in self.events(Warned))

    @property
    def was_sampled_to_the_end(self) -> bool:
        if self.has_lost_sampler or not self.samples_alive:
            return False
        return self.is_at_the_end(self.samples_alive[-1].time)

    @property
    def peaks(self) -> Peaks:
        return self.last_sample.row(Peaks)

    @cached_property
    def unsampled_peak(self) -> int:
        """The largest that any one process got, by the kernel's account, if sampling missed that. Else 0."""
        if not self.exit or self.exit.max_rss is None:
            return 0
        largest = self.exit.max_rss - max(map(mapped_bytes, self.samples), default=0)
        return largest if largest > thresholds.UNSAMPLED_PEAK_RATIO * self.sampled_peak else 0

    @property
    def sampled_peak(self) -> int:
        """The most memory that any sample showed the job to hold. 0 if none did."""
        return self.peaks.job_memory or 0

    @property
    def kernel_kill_times(self) -> list[float]:
        """When the kernel logged or counted an OOM kill, whoever's it was. No sample is read for it."""
        return [
            event.time for event in self.recording.events if isinstance(event, (KernelOomKill, OomCounted))
        ]

    @cached_property
    def samples(self) -> list[Sample]:
        """All of a short run. Of a long one, an outline that is whole at the start, the kills and the end.

        An episode can lie between two of these. `summary.reader` has what every sample showed.
        """
        kills, last = self.kernel_kill_times, min(self.end, self.last_sample.time)
        near, lead = thresholds.AROUND_KILL_SECONDS, thresholds.BEFORE_LAST_KILLS_SECONDS
        return self.recording.samples.outline(
            [
                (0, self.seconds_queued + thresholds.STARTUP_MAPPING_SECONDS),
                *((time - near, time + near) for time in kills[-thresholds.MAX_KILLS_READ_WHOLE :]),
                *((time - lead, time) for time in kills[-thresholds.MAX_KILLS_WITH_LEAD :]),
                (last - thresholds.UNSUMMARIZED_SECONDS - thresholds.SUMMARY_SECONDS, math.inf),
            ]
        )

    @cached_property
    def samples_alive(self) -> list[Sample]:
        """Those that show the job."""
        return [sample for sample in self.samples if sample.time <= self.end and sample.memory_seen]

    @cached_property
    def _times(self) -> list[float]:
        return [sample.time for sample in self.samples]

    def drop_caches(self) -> None:
        """Frees the samples and all that came of them. A hundred nodes' together would fill a gigabyte."""
        for name in ("samples", "samples_alive", "_times", "cgroup_readings", "shm_readings"):
            self.__dict__.pop(name, None)
        self.cache.clear()

    def at(self, time: float) -> Sample:
        """The latest sample at or before `time`."""
        index = bisect_right(self._times, time)
        return self.samples[index - 1] if index else Sample(time, {})

    def after(self, time: float) -> Sample | None:
        index = bisect_right(self._times, time)
        return self.samples[index] if index < len(self.samples) else None

    def between(self, start: float, end: float) -> list[Sample]:
        """The samples of a stretch, and the one before it."""
        return self.samples[max(0, bisect_right(self._times, start) - 1) : bisect_right(self._times, end)]

    def last_moments(self) -> list[Sample]:
        """The samples that can show what the job ran out of."""
        return self.between(self.end - thresholds.LAST_MOMENTS_SECONDS, self.end)

    def cpu_seconds(self, start: float, end: float) -> float:
        """What the job is sure to have used between two moments."""
        first, last = (self.after(start) or self.at(start)).row(JobTotals), self.at(end).row(JobTotals)
        used_ms = increase(first.cpu_ms, last.cpu_ms)
        return 0.0 if used_ms is None else max(0, used_ms) / 1000

    @cached_property
    def cgroup_readings(self) -> list[tuple[float, Cgroup]]:
        return self._readings(Cgroup, lambda event: event.cgroup)

    @cached_property
    def shm_readings(self) -> list[tuple[float, Shm]]:
        return self._readings(Shm, lambda event: event.shm)

    def _readings(
        self, table: type[AnyRow], of: Callable[[JobStarted | JobExited], Readings | None]
    ) -> list[tuple[float, AnyRow]]:
        """The sampler's readings, with the supervisor's from just before the start and just after the end."""
        readings = [(sample.time, sample.row(table)) for sample in self.samples if sample.rows(table)]
        stored = [(0.0, of(start)) for start in self.events(JobStarted)]
        stored += [(ended.time, of(ended)) for ended in self.events(JobExited)]
        readings += [(time, row_of(table, columns)) for time, columns in stored if columns is not None]
        return sorted(readings, key=lambda reading: reading[0])

    @property
    def cgroup_at_start(self) -> Cgroup:
        start = self.recording.first(JobStarted)
        return row_of(Cgroup, start.cgroup if start else None)

    @property
    def cgroup_at_exit(self) -> Cgroup:
        return row_of(Cgroup, self.exit.cgroup if self.exit else None)

    @cached_property
    def processes(self) -> dict[int, ProcessInfo]:
        """The job's processes by id, with the top one even if it ended before the sampler saw it."""
        found = dict(self.recording.processes)
        if start := self.recording.first(JobStarted):
            unseen = ProcessInfo(TOP_PROCESS, start.pid, None, start.name or "?", 0, start.start_ticks or 0)
            top = found.setdefault(TOP_PROCESS, unseen)
            if self.exit:
                top.ended, top.status = self.end, self.status
        return found

    @property
    def top(self) -> ProcessInfo | None:
        return self.processes.get(TOP_PROCESS)

    @property
    def is_a_script(self) -> bool:
        return bool(self.top and re.fullmatch(r"(?:ba|da|z)?sh|.*\.sh|slurm_script", self.top.name))

    def process_with_pid(self, pid: int, time: float) -> ProcessInfo | None:
        had_it = [found for found in self.processes.values() if found.pid == pid and found.started <= time]
        return had_it[-1] if had_it else None


class _HasCache(Protocol):
    cache: dict[object, Any]


Model = TypeVar("Model", bound=_HasCache)


def cached(work: Callable[[Model], Result]) -> Callable[[Model], Result]:
    """Keeps the result of an analysis with its node or its run, since several rules ask for it."""

    @wraps(work)
    def lookup(model: Model) -> Result:
        if work not in model.cache:
            model.cache[work] = work(model)
        return model.cache[work]  # type: ignore[no-any-return]

    return lookup


def cached_for_each(work: Callable[[NodeModel, Subject], Result]) -> Callable[[NodeModel, Subject], Result]:
    """Like `cached`, for an analysis of one object, such as a kill."""

    @wraps(work)
    def lookup(node: NodeModel, subject: Subject) -> Result:
        key = work, id(subject)
        if key not in node.cache:
            node.cache[key] = work(node, subject), subject  # kept, or its id could be reused
        return node.cache[key][0]  # type: ignore[no-any-return]

    return lookup
