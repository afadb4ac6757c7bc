"""Memory that keeps growing. Page cache is never counted."""

from __future__ import annotations

from collections.abc import Callable

from tachograph.diagnosis.evidence import Evidence, remembered
from tachograph.diagnosis.findings.cow_growth import copying
from tachograph.diagnosis.kills import fatal_kill
from tachograph.diagnosis.pinned import pinned_at_limit
from tachograph.diagnosis.verdict import Cause, Finding
from tachograph.record.tables import Cgroup, JobTotals, Neighbours, Process, Sample
from tachograph.trend import Growth, Point, seconds_until_full, steady_growth
from tachograph.units import HOUR, MIB, MINUTE, format_duration, format_rate, format_size

_LOADING_SECONDS = 60


def find(evidence: Evidence, cause: Cause) -> Finding | None:
    growth, where = job_growth(evidence), "Memory"
    copied = copying(evidence)
    if growth and copied and copied.size > growth.amount / 2:
        return None
    if growth is None:
        growth, where = _growth(evidence, _tmpfs_files), "Files in /dev/shm or another tmpfs"
    if growth is None:
        return None
    since = "the start" if growth.start < growth.seconds / 20 else f"{format_duration(growth.start)} in"
    rate = format_rate(growth.rate, growth.seconds)
    facts = {"growth": f"{rate}, steadily, since {since}: {format_size(growth.amount)} in all"}
    first, last = evidence.at(growth.start), evidence.at(growth.end)
    rises = {key: row.resident - first.row(Process, key).resident for key, row in last.rows(Process).items()}
    most = max(rises, key=lambda key: rises[key], default=None)
    if len(rises) > 1 and most in evidence.processes and rises[most] > growth.amount / 2:
        facts["grower"] = f"{evidence.processes[most].label} grew by {format_size(rises[most])}"
    remaining = _seconds_left(evidence) if evidence.is_running else None
    if remaining is not None:
        facts["limit"] = f"At this rate, full in about {format_duration(remaining)}."
    consequence = (
        "a higher limit only delays the kill" if cause.kind == "oom_kill" else "a longer run will need more"
    )
    advice = f"Unless it is meant to pile up, this is a leak: {consequence}. Look for what each step keeps."
    return Finding("memory_growth", f"{where} grew steadily, by {rate}.", facts, advice, evidence.node)


@remembered
def job_growth(evidence: Evidence) -> Growth | None:
    return _growth(evidence, lambda sample: sample.row(JobTotals).memory)


def _tmpfs_files(sample: Sample) -> int | None:
    """They belong to no process, so they are the job's only where it has the cgroup to itself."""
    cgroup = sample.row(Cgroup)
    return cgroup.memory_shmem if sample.row(Neighbours).present == 0 and not cgroup.memory_level else None


def _growth(evidence: Evidence, measure: Callable[[Sample], int | None]) -> Growth | None:
    kill, pinned = fatal_kill(evidence), pinned_at_limit(evidence)
    end = pinned.start if pinned and evidence.status != 0 else kill.time if kill else evidence.end
    samples = [sample for sample in evidence.samples_alive if sample.time <= end]
    points: list[Point] = [(sample.time, size) for sample in samples if (size := measure(sample)) is not None]
    if not points:
        return None
    if not evidence.is_running:
        points = _without_teardown(points)
    span, level = points[-1][0], points[-1][1]
    # At the limit, growth is what matters. Elsewhere it may be warm-up, and must last longer.
    if kill or _is_near_limit(samples[-1]):
        min_seconds, min_amount = max(2, min(span / 4, 10 * MINUTE)), max(16 * MIB, level / 10)
    else:
        min_seconds, min_amount = max(4, min(span / 2, HOUR)), max(64 * MIB, level / 20)
    loaded = _libraries_loaded_at(samples)
    return steady_growth([point for point in points if point[0] >= loaded], min_seconds, min_amount)


def _without_teardown(points: list[Point]) -> list[Point]:
    """Up to the last high point, since a job frees its memory on the way out."""
    end = points[-1][0]
    high = max(size for time, size in points if time >= end - max(2, min(end / 20, MINUTE)))
    return points[: max(index for index, (_, size) in enumerate(points) if size >= 0.99 * high) + 1]


def _libraries_loaded_at(samples: list[Sample]) -> float:
    """Imports grow a process steadily too. They show in the files that it maps."""
    mapped = [
        (sample.time, max((process.rss_file or 0 for process in sample.rows(Process).values()), default=0))
        for sample in samples
        if sample.time <= _LOADING_SECONDS
    ]
    most = max((size for _, size in mapped), default=0)
    return next((time for time, size in mapped if most - size <= max(8 * MIB, most / 5)), 0)


def _is_near_limit(sample: Sample) -> bool:
    cgroup = sample.row(Cgroup)
    return bool(cgroup.memory_max and (cgroup.memory_held or 0) >= 0.85 * cgroup.memory_max)


def _seconds_left(evidence: Evidence) -> float | None:
    held = [(time, cgroup.memory_held) for time, cgroup in evidence.cgroup_readings if cgroup.memory_held]
    limit = evidence.last_sample.row(Cgroup).memory_max
    return seconds_until_full(held, limit) if limit else None
