"""The job getting nowhere: doing nothing at all, or spinning in silence."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from tachograph.analysis import thresholds
from tachograph.analysis.conditions import gpu_is_busy
from tachograph.analysis.episodes import Episode
from tachograph.analysis.node import NodeModel
from tachograph.analysis.output.final_error import final_error
from tachograph.analysis.series import Span, increase
from tachograph.analysis.summary import reader
from tachograph.record.events import Hung, Resumed, StacksCaptured
from tachograph.record.frames import Frame, frame_to_name, threads_of
from tachograph.record.run import ProcessInfo
from tachograph.record.tables import JobTotals, Process, Standstill


@dataclass(frozen=True)
class Stall(Episode):
    """A stretch with no CPU, GPU or I/O progress."""

    runnable_share: float  # of the time, in which some process wanted a core


@dataclass(frozen=True)
class Spin(Episode):
    """A stretch in which a busy job was silent for far longer than ever before, as in a deadlock."""

    usual_silence_seconds: float


class _Usage(NamedTuple):
    """What the job and its machine did in a stretch."""

    seconds: float
    cpu_seconds: float
    runnable_share: float
    throttled_share: float
    had_busy_gpu: bool
    was_host_busy: bool  # with hardly a core to spare


def stalls(node: NodeModel, failed_at: float | None) -> list[Stall]:
    """The long stalls, and a short one if it led up to the failure."""
    return [
        Stall(*span, usage.runnable_share)
        for span in reader.spans_of(reader.intervals(node), "idle")
        if span.seconds >= thresholds.STALL_SECONDS
        or _leads_up_to(node, failed_at, span, thresholds.STALL_BEFORE_FAILURE_SECONDS)
        if (usage := _usage(node, span)) and not _may_have_waited_for_a_core(usage)
    ]


def standstills(node: NodeModel, failed_at: float | None) -> list[Episode]:
    """Where the recorder saw steps stop and main threads keep to one place, though they may have used CPU."""
    resumed = [event.time for event in node.events(Resumed)]
    last = min(node.end, node.last_sample.time)
    found = [
        Episode(it.since, next((time for time in resumed if time > it.time), last))
        for it in node.events(Hung)
    ]
    if failed_at is not None:
        moments = node.recording.samples.between(failed_at - thresholds.STALL_LAST_SAMPLE_SECONDS, failed_at)
        rows = [
            (it.time, row.since_ms) for it in moments for row in it.rows(Standstill).values() if row.since_ms
        ]
        found += [Episode(since_ms / 1000, time) for time, since_ms in rows[-1:]]
    return found


def is_hung(nodes: Iterable[NodeModel]) -> bool:
    """Whether all that still run stand still. Ranks that wait for one at work are not hung."""
    running = [it for it in nodes if it.is_running and not it.recording.is_launcher]
    return bool(running) and all(len(it.events(Hung)) > len(it.events(Resumed)) for it in running)


def spin(node: NodeModel, failed_at: float | None, may_be_ongoing: bool) -> Spin | None:
    """The longest silence, if it led up to the failure, or `may_be_ongoing` and reaches the record's end."""
    silences = reader.spans_of(reader.intervals(node), "silent")
    longest = max(silences, key=lambda span: span.seconds, default=None)
    if longest is None or (usage := _usage(node, longest)) is None:
        return None
    signs = 1 + sum(
        it.job.signs for it in reader.overlapping(node, 0, longest.start)
    )  # with the first sample
    usual = _longest_silence_before(node, silences, longest.start)
    seconds = longest.seconds * _pace(usage)
    if signs < thresholds.SPIN_MIN_SIGNS or seconds < thresholds.SPIN_SILENCE_RATIO * usual:
        return None
    is_long = may_be_ongoing and seconds >= thresholds.SPIN_SECONDS
    is_ongoing = is_long and _leads_up_to(node, node.end, longest, 0)
    is_fatal = _leads_up_to(node, failed_at, longest, thresholds.SPIN_BEFORE_FAILURE_SECONDS / _pace(usage))
    return Spin(*longest, usual) if (is_ongoing or is_fatal) and _was_busy(usage) else None


def processes_on_disk(node: NodeModel, stall: Stall) -> int:
    """How many were waiting for storage at its end."""
    samples = node.recording.samples.between(stall.end, stall.end)
    return sum(row.waits_for_storage for sample in samples[-1:] for row in sample.rows(Process).values())


def places_during(node: NodeModel, episode: Episode) -> dict[Frame, list[ProcessInfo]]:
    """Where each process's first thread was, in a record of release 0.1.0 for which py-spy had looked."""
    until = episode.end + thresholds.STALL_STACKS_LAG_SECONDS
    latest = {
        event.id: event for event in node.events(StacksCaptured) if episode.start <= event.time <= until
    }
    places: dict[Frame, list[ProcessInfo]] = {}
    for key, event in latest.items():
        for thread in threads_of(event.threads)[:1]:
            if (frame := frame_to_name(thread.stack)) and key in node.processes:
                places.setdefault(frame, []).append(node.processes[key])
    return places


def _usage(node: NodeModel, span: Span) -> _Usage | None:
    """None unless the recorder watched most of it. A machine that slept, or a pause, stopped that too."""
    inside = reader.within(node, *span)
    jobs = [interval.job for interval in inside]
    duration, watched = sum(job.duration_ms for job in jobs), sum(job.watched_ms for job in jobs)
    is_one_delay = watched < duration and sum(job.samples for job in jobs) < thresholds.STALL_MIN_SAMPLES
    if not watched or watched < thresholds.WATCHED_SHARE * duration or is_one_delay:
        return None
    host_busy, host_total = sum(job.host_busy_ms for job in jobs), sum(job.host_total_ms for job in jobs)
    return _Usage(
        seconds=duration / 1000,
        cpu_seconds=sum(job.cpu_ms for job in jobs) / 1000,
        runnable_share=sum(job.runnable_ms for job in jobs) / watched,
        throttled_share=sum(job.throttled_ms for job in jobs) / duration,
        had_busy_gpu=gpu_is_busy(node.at(span.end)),
        was_host_busy=host_busy > thresholds.HOST_BUSY_SHARE * host_total,
    )


def _may_have_waited_for_a_core(usage: _Usage) -> bool:
    """Whether it was only slow. A process that waits its turn gets a little CPU, and one that hangs none."""
    if usage.runnable_share >= thresholds.RUNNABLE_SHARE:
        # Its own cores may be taken on an idle host, and its turns can take seconds to add up to one tick.
        return usage.cpu_seconds > 0 or usage.was_host_busy or usage.seconds < thresholds.STALL_SECONDS
    # Release 0.1.0 saw only each process's first thread, and the recorder sees only so many.
    polling_ms = thresholds.IDLE_CPU_BURST_MS + thresholds.BUSY_HOST_IDLE_CPU_MS_PER_SECOND * usage.seconds
    return usage.was_host_busy and 1000 * usage.cpu_seconds > polling_ms


def _pace(usage: _Usage) -> float:
    """The share of a core that others left the job, whose every step then takes that much longer."""
    is_own_pace = usage.had_busy_gpu or usage.throttled_share >= thresholds.THROTTLED_SHARE
    if is_own_pace or not (usage.was_host_busy or usage.runnable_share >= thresholds.RUNNABLE_SHARE):
        return 1
    return min(1, max(usage.cpu_seconds, thresholds.RESOLUTION_SECONDS) / usage.seconds)


def _was_busy(usage: _Usage) -> bool:
    return (
        usage.cpu_seconds >= thresholds.SPIN_CORE_SHARE * usage.seconds
        or usage.runnable_share >= thresholds.RUNNABLE_SHARE
        or usage.had_busy_gpu
    )


def _longest_silence_before(node: NodeModel, silences: list[Span], time: float) -> float:
    """A gap in the samples counts, since it may have been one."""
    lengths = [span.seconds for span in silences if span.end <= time]
    for interval in reader.overlapping(node, 0, time):
        if interval.is_gap:
            lengths.append(interval.job.duration_ms / 1000)
        elif interval.job.longest_silence_ms > interval.job.silent_tail_ms:
            lengths.append(interval.job.longest_silence_ms / 1000)
    return max([*lengths, min(node.interval, thresholds.SPIN_USUAL_SILENCE_SECONDS)])


def _leads_up_to(node: NodeModel, moment: float | None, span: Span, min_seconds: float) -> bool:
    if moment is None or min(moment, span.end + node.interval) - span.start < min_seconds:
        return False
    if moment - span.end > thresholds.STALL_LAST_SAMPLE_SECONDS + node.interval:
        return False
    # The span is known only from sample to sample; it lasted until the moment if no sample lies between.
    following = node.after(span.end)
    if following and following.time < moment - thresholds.STALL_SAMPLE_LAG_SECONDS:
        return _only_woke_to_fail(node, span.end, moment)
    return True


def _only_woke_to_fail(node: NodeModel, woke: float, failed: float) -> bool:
    """Whether all that it did in between was to raise a time-out, which on a busy machine takes seconds."""
    cpu_ms = increase(node.at(woke).row(JobTotals).cpu_ms, node.at(failed).row(JobTotals).cpu_ms)
    did_little = cpu_ms is None or cpu_ms / 1000 <= thresholds.WAKING_CPU_SECONDS
    error = final_error(node)
    return (
        failed - woke <= thresholds.WAKING_SECONDS
        and did_little
        and error.is_secondary
        and error.last_work <= woke
    )
