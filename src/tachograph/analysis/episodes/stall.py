"""The job getting nowhere: doing nothing at all, or spinning in silence."""

from __future__ import annotations

from dataclasses import dataclass

from tachograph.analysis import thresholds
from tachograph.analysis.conditions import Activity, ActivityMeter
from tachograph.analysis.episodes import Episode
from tachograph.analysis.node import NodeModel, cached
from tachograph.analysis.output.final_error import final_error
from tachograph.analysis.series import Span, increase, spans_where, time_weighted_mean
from tachograph.record.events import StacksCaptured
from tachograph.record.frames import Frame, frame_to_name, threads_of
from tachograph.record.run import ProcessInfo
from tachograph.record.tables import Gpu, JobTotals, Process, Sample


@dataclass(frozen=True)
class Stall(Episode):
    """A stretch with no CPU, GPU or I/O progress."""

    processes_on_disk: int  # that were waiting for storage at its end
    runnable_share: float  # of the time, in which some process wanted a core


@dataclass(frozen=True)
class Spin(Episode):
    """A stretch in which a busy job was silent for far longer than ever before, as in a deadlock."""

    usual_silence_seconds: float


def stalls(node: NodeModel, failed_at: float | None) -> list[Stall]:
    """The long stalls, and a short one if it led up to the failure."""
    return [
        Stall(*span, _processes_on_disk(node.at(span.end)), _runnable_share(node, span))
        for span in spans_where([(time, activity.is_idle) for time, activity in _activities(node)])
        if span.seconds >= thresholds.STALL_SECONDS
        or _leads_up_to(node, failed_at, span, thresholds.STALL_BEFORE_FAILURE_SECONDS)
        if _was_watched(node, span)
    ]


def spin(node: NodeModel, failed_at: float | None, may_be_ongoing: bool) -> Spin | None:
    """The longest silence, if it led up to the failure, or `may_be_ongoing` and reaches the record's end."""
    silent = [(time, activity.is_silent) for time, activity in _activities(node)]
    silences = spans_where(silent)
    longest = max(silences, key=lambda span: span.seconds, default=None)
    if longest is None:
        return None
    signs = sum(time <= longest.start and not is_silent for time, is_silent in silent)
    earlier = (span.seconds for span in silences if span.end <= longest.start)
    usual = max([*earlier, min(node.interval, thresholds.SPIN_USUAL_SILENCE_SECONDS)])
    if signs < thresholds.SPIN_MIN_SIGNS or longest.seconds < thresholds.SPIN_SILENCE_RATIO * usual:
        return None
    is_long = may_be_ongoing and longest.seconds >= thresholds.SPIN_SECONDS
    is_ongoing = is_long and _leads_up_to(node, node.end, longest, 0)
    is_fatal = _leads_up_to(node, failed_at, longest, thresholds.SPIN_BEFORE_FAILURE_SECONDS)
    if (is_ongoing or is_fatal) and _was_busy(node, longest) and _was_watched(node, longest):
        return Spin(*longest, usual)
    return None


def places_during(node: NodeModel, episode: Episode) -> dict[Frame, list[ProcessInfo]]:
    """Where each process's first thread was, if py-spy was there to look."""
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


@cached
def _activities(node: NodeModel) -> list[tuple[float, Activity]]:
    if len(node.samples_alive) < thresholds.STALL_MIN_SAMPLES:
        return []
    meter, activities = ActivityMeter(), []
    for sample in node.samples_alive:
        job, processes = sample.row(JobTotals), sample.rows(Process)
        if job.cpu_ms is not None:
            counts = (
                job.io_bytes,
                job.output_bytes,
                {key: (it.threads, it.fds) for key, it in processes.items()},
            )
            activity = meter.read(
                sample.time,
                job.cpu_ms,
                counts,
                sample.memory_seen,
                _gpu_is_busy(sample),
                sample.row(Process).is_suspended,
            )
            activities.append((sample.time, activity))
    return activities


def _was_busy(node: NodeModel, span: Span) -> bool:
    return (
        node.cpu_seconds(*span) >= thresholds.SPIN_CORE_SHARE * span.seconds
        or _runnable_share(node, span) >= thresholds.SPIN_RUNNABLE_SHARE
        or _gpu_is_busy(node.at(span.end))
    )


def _runnable_share(node: NodeModel, span: Span) -> float:
    samples = node.between(*span)
    return time_weighted_mean(
        [(it.time, any(row.is_runnable for row in it.rows(Process).values())) for it in samples]
    )


def _processes_on_disk(sample: Sample) -> int:
    return sum(process.waits_for_storage for process in sample.rows(Process).values())


def _gpu_is_busy(sample: Sample) -> bool:
    return any(gpu.utilization and gpu.job_processes != 0 for gpu in sample.rows(Gpu).values())


def _was_watched(node: NodeModel, span: Span) -> bool:
    """Whether the recorder ran meanwhile. A machine that slept, or a paused container, stopped it too."""
    middle, reach = span.start + span.seconds / 2, thresholds.STALL_WATCHED_SECONDS + node.interval
    return any(middle - sample.time <= reach for sample in node.recording.samples.between(middle, middle))


def _leads_up_to(node: NodeModel, moment: float | None, span: Span, min_seconds: float) -> bool:
    if moment is None:
        return False
    # The span is known only from sample to sample; it lasted until the moment if no sample lies between.
    following = node.after(span.end)
    if following and following.time < moment - thresholds.STALL_SAMPLE_LAG_SECONDS:
        reaches = _only_woke_to_fail(node, span.end, moment)
    else:
        reaches = moment - span.end <= thresholds.STALL_LAST_SAMPLE_SECONDS + node.interval
    return reaches and max(span.end, min(moment, span.end + node.interval)) - span.start >= min_seconds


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
