"""Turns samples into intervals, one sample at a time. The sampler runs it, so it imports little.

`arrays.py` does the same for many samples at once, and a test holds the two equal.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, takewhile
from typing import Any, NamedTuple

from tachograph.analysis import conditions, thresholds
from tachograph.analysis.series import increase
from tachograph.record.tables import (
    Cgroup,
    Gpu,
    GpuSummary,
    Host,
    JobTotals,
    Process,
    Pss,
    Sample,
    Summary,
    Tables,
)

WINDOW_MS = 1000 * thresholds.SUMMARY_SECONDS

# How the columns of `Summary` combine when intervals are joined.
ADDED = (
    "duration_ms", "watched_ms", "samples", "cpu_ms", "runnable_ms", "host_busy_ms", "host_total_ms", "signs",
    "storage_ms", "disk_wait_ms", "disk_wait_samples", "throttled_ms", "throttle_wait_ms", "host_short_ms",
)  # fmt: skip
LOWEST = ("host_available", "tmpfs_files")
LATEST = ("quota_millicores", "sweep", "sharers", "sharer_keys", "sharer_pss", "sharer_anon")
STATES = ("idle", "silent", "disk_wait", "cgroup_full", "host_full")  # each with a head and a tail


class Interval(NamedTuple):
    """What happened from one sample to a later one."""

    end_ms: int
    job: Summary
    gpus: dict[int, GpuSummary]  # those that the job was on

    @property
    def start_ms(self) -> int:
        return self.end_ms - self.job.duration_ms

    @property
    def start(self) -> float:
        return self.start_ms / 1000

    @property
    def end(self) -> float:
        return self.end_ms / 1000

    @property
    def is_gap(self) -> bool:
        """Whether the recorder saw nothing of it. Only the kernel's counters then say what happened."""
        return self.job.duration_ms > 0 and not self.job.watched_ms

    @property
    def tables(self) -> Tables:
        return {Summary: {0: self.job}, GpuSummary: {**self.gpus}}


def longest_step_ms(interval: float) -> int:
    """The longest time between two samples that is only a delay, and no gap."""
    return round(1000 * (thresholds.UNWATCHED_SECONDS + thresholds.SAMPLING_GAP_INTERVALS * interval))


class Stepper:
    """Gives the interval from each sample that shows the job to the next."""

    def __init__(self, interval: float) -> None:
        self._interval_ms, self._longest_ms = round(1000 * interval), longest_step_ms(interval)
        self._meter = conditions.ActivityMeter()
        self._previous: Sample | None = None
        self._previous_step_ms = 0

    def step(self, sample: Sample) -> Interval | None:
        memory = sample.memory_seen
        if not memory:
            return None
        before, self._previous = self._previous, sample
        now_ms = round(1000 * sample.time)
        activity = self._activity(sample, now_ms / 1000)
        if before is None:
            return None
        duration = now_ms - round(1000 * before.time)
        watched = self._watched_ms(duration)
        processes = sample.rows(Process).values()
        on_storage = sum(row.waits_for_storage for row in processes)
        runnable = sum(row.is_runnable for row in processes)
        # One that waits while others compute is only prefetching.
        waits = on_storage > runnable and watched > 0
        old_host, host = before.row(Host), sample.row(Host)
        old_cgroup, cgroup = before.row(Cgroup), sample.row(Cgroup)
        states = (
            activity.is_idle,
            activity.is_silent,
            waits,
            conditions.cgroup_is_full(old_cgroup) and conditions.cgroup_is_full(cgroup),
            conditions.host_is_full(old_host) and conditions.host_is_full(host),
        )
        lengths: dict[str, Any] = {
            f"{state}_{side}_ms": duration if holds and watched else 0
            for state, holds in zip(STATES, states)
            for side in ("head", "tail")
        }
        job = Summary(
            duration_ms=duration,
            watched_ms=watched,
            samples=1,
            cpu_ms=_rise(before.row(JobTotals).cpu_ms, sample.row(JobTotals).cpu_ms),
            runnable_ms=watched if runnable else 0,
            host_busy_ms=_rise(old_host.cpu_busy_ms, host.cpu_busy_ms),
            host_total_ms=_rise(old_host.cpu_total_ms, host.cpu_total_ms),
            signs=int(not activity.is_silent),
            longest_silence_ms=lengths["silent_head_ms"],
            storage_ms=watched if on_storage else 0,
            disk_wait_ms=watched if waits else 0,
            disk_wait_samples=int(waits),
            host_short_ms=watched if conditions.host_was_short(old_host, host, duration / 1000) else 0,
            host_available=host.memory_available,
            memory_low=memory,
            memory_high=memory,
            tmpfs_files=conditions.tmpfs_files(sample),
            **lengths,
            **throttling(old_cgroup, cgroup),
            **_sweep(sample.rows(Pss)),
        )
        gpus = {key: _gpu(row, watched) for key, row in sample.rows(Gpu).items() if row.job_processes}
        return Interval(now_ms, job, gpus)

    def _activity(self, sample: Sample, time: float) -> conditions.Activity:
        job = sample.row(JobTotals)
        if job.cpu_ms is None:
            return conditions.Activity(is_idle=False, is_silent=False)
        resources = {key: (row.threads, row.fds) for key, row in sample.rows(Process).items()}
        return self._meter.read(
            time,
            job.cpu_ms,
            (job.io_bytes, job.output_bytes, resources),
            sample.memory_seen,
            conditions.gpu_is_busy(sample),
            sample.row(Process).is_suspended,
        )

    def _watched_ms(self, duration_ms: int) -> int:
        """The time that a sample stands for: that since the one before, but not all of a sudden delay."""
        usual_ms = max(self._interval_ms, self._previous_step_ms)
        is_gap = duration_ms > self._longest_ms
        self._previous_step_ms = 0 if is_gap else duration_ms
        most = 1000 * thresholds.SAMPLING_GAP_SECONDS + thresholds.SAMPLING_GAP_INTERVALS * usual_ms
        return 0 if is_gap else min(duration_ms, most)


class Summarizer:
    """Joins the steps that begin in the same half minute. A gap stays by itself."""

    def __init__(self, interval: float) -> None:
        self._stepper = Stepper(interval)
        self._steps: list[Interval] = []

    def add(self, sample: Sample) -> list[Interval]:
        """The intervals that this sample completes."""
        step = self._stepper.step(sample)
        if step is None:
            return []
        if step.is_gap:
            return [*self.flush(), step]
        self._steps.append(step)
        return self.flush() if step.end_ms // WINDOW_MS != step.start_ms // WINDOW_MS else []

    def flush(self) -> list[Interval]:
        steps, self._steps = self._steps, []
        return [_joined(steps)] if steps else []


def summarize(samples: Iterable[Sample], interval: float) -> Iterator[Interval]:
    summarizer = Summarizer(interval)
    for sample in samples:
        yield from summarizer.add(sample)
    yield from summarizer.flush()


def throttling(before: Cgroup, after: Cgroup) -> dict[str, Any]:
    """The columns about the CPU quota, between two readings."""
    if not after.cpu_quota_usec or not after.cpu_period_usec:
        return {}
    periods = _rise(before.cpu_nr_throttled, after.cpu_nr_throttled)
    return {
        "throttled_ms": periods * after.cpu_period_usec // 1000,
        "throttle_wait_ms": _rise(before.cpu_throttled_usec, after.cpu_throttled_usec) // 1000,
        "quota_millicores": 1000 * after.cpu_quota_usec // after.cpu_period_usec,
    }


def _rise(before: int | None, after: int | None) -> int:
    """By how much a counter was seen to rise."""
    return max(0, increase(before, after) or 0)


def _gpu(gpu: Gpu, watched_ms: int) -> GpuSummary:
    return GpuSummary(
        busy_ms=(gpu.utilization or 0) * watched_ms // conditions.PERCENT,
        used_ms=watched_ms,
        measured_ms=0 if gpu.utilization is None else watched_ms,
        slowed_ms=watched_ms if conditions.slowdown_reason(gpu) else 0,
    )


def _sweep(rows: dict[int, Pss]) -> dict[str, Any]:
    if not rows:
        return {}
    sharers = [
        (key, row.pss_anon, row.anon)
        for key, row in rows.items()
        if row.pss_anon is not None and row.anon is not None and row.anon >= thresholds.SHARER_BYTES
    ]
    return {
        "sweep": rows[min(rows)].sweep,
        "sharers": len(sharers),
        **dict(zip(("sharer_keys", "sharer_pss", "sharer_anon"), map(sum, zip(*sharers)))),
    }


def _joined(steps: Sequence[Interval]) -> Interval:
    columns: dict[str, Sequence[Any]] = dict(zip(Summary._fields, zip(*(step.job for step in steps))))
    joined = {name: sum(columns[name]) for name in ADDED} | {name: columns[name][-1] for name in LATEST}
    joined |= {name: min((it for it in columns[name] if it is not None), default=None) for name in LOWEST}
    for state in STATES:
        lengths = list(zip(columns[f"{state}_head_ms"], columns["duration_ms"]))
        joined[f"{state}_head_ms"], joined[f"{state}_tail_ms"] = _unbroken(lengths), _unbroken(lengths[::-1])
    silences = zip(columns["silent_head_ms"], columns["duration_ms"])
    so_far = accumulate(silences, lambda total, it: total + it[0] if it[0] == it[1] else 0, initial=0)
    joined["longest_silence_ms"] = max(so_far)
    for name, extreme in (("memory_low", min), ("memory_high", max)):
        joined[name] = extreme(columns[name])
        joined[f"{name}_ago_ms"] = steps[-1].end_ms - steps[columns[name].index(joined[name])].end_ms
    gpus = {
        key: GpuSummary(*map(sum, zip(*(step.gpus[key] for step in steps if key in step.gpus))))
        for key in sorted({key for step in steps for key in step.gpus})
    }
    return Interval(steps[-1].end_ms, Summary(**joined), gpus)


def _unbroken(lengths: Sequence[tuple[int, int]]) -> int:
    """For how long a state held from the first step on, given its length in each and the step's own."""
    return sum(held for held, _ in takewhile(lambda it: it[0] == it[1], lengths))
