"""The job got nowhere."""

from __future__ import annotations

from tachograph.analysis.trend import (
    IDLE_CPU_BURST_MS,
    IDLE_CPU_MS_PER_SECOND,
    Stretch,
    above_trickle,
    stretches,
)
from tachograph.common.units import MIB, MINUTE, format_duration
from tachograph.diagnosis.evidence import Evidence
from tachograph.diagnosis.last_words import last_words
from tachograph.diagnosis.timeshare import mean_over_time
from tachograph.diagnosis.verdict import Cause, Facts, Finding
from tachograph.record.frames import is_own_code
from tachograph.record.tables import Gpu, JobTotals, Process, Sample

_STALL_SECONDS = 5 * MINUTE
_BEFORE_FAILURE_SECONDS = 5
_SPIN_SECONDS, _SPIN_BEFORE_FAILURE_SECONDS = 2 * MINUTE, 10
_FAR_LONGER = 10
_LATEST_SAMPLE_SECONDS = 10
_WAKING_SECONDS, _WAKING_CPU_SECONDS = 3, 0.25  # from a time-out to its error
# The other causes account for whatever waiting came before them.
_MAY_FOLLOW_A_HANG = ("crash", "error", "gpu_fault", "lost", "signal", "time_limit")


def find(evidence: Evidence, cause: Cause) -> Finding | None:
    samples = evidence.samples_alive
    if len(samples) < 3:
        return None
    cpu = [(sample.time, sample.row(JobTotals).cpu_ms or 0) for sample in samples]
    computes = above_trickle(cpu, IDLE_CPU_MS_PER_SECOND, IDLE_CPU_BURST_MS)
    busy = [flag or _gpu_is_busy(sample) for flag, sample in zip(computes, samples)]
    moves = _moves(samples)
    idle = [
        (sample.time, not (is_busy or has_moved or _is_suspended(sample)))
        for sample, is_busy, has_moved in zip(samples, busy, moves)
    ]
    failure = _failure_time(evidence, cause)
    stalls = [
        stretch
        for stretch in stretches(idle)
        if stretch.seconds >= _STALL_SECONDS
        or _leads_up_to(evidence, failure, stretch, _BEFORE_FAILURE_SECONDS)
        if _was_watched(evidence, stretch)
    ]
    if stalls:
        return _certain(evidence, stalls[-1])
    silent = [(sample.time, not (moved or _is_suspended(sample))) for sample, moved in zip(samples, moves)]
    return _possible(
        evidence, cause, stretches(silent), [time for time, is_silent in silent if not is_silent]
    )


def _certain(evidence: Evidence, stall: Stretch) -> Finding:
    processes, where = evidence.at(stall.end).rows(Process).values(), _where(evidence, stall)
    on_disk = sum(process.waits_for_storage for process in processes)
    if on_disk:
        state, advice = (
            f"{on_disk} of its processes waited on a disk or a mount",
            "Check the storage that it uses.",
        )
    elif _share_wanting_cpu(evidence, stall) >= 0.9:
        state, advice = "it was ready to run but got almost no CPU", "Check its CPU quota and its priority."
    else:
        state = "its processes were asleep"
        advice = "Look for a lock held across a fork, a dead worker, or a peer that never answered."
        advice += "" if where else " With py-spy installed, the verdict shows where each process waited."
    facts = {"stall": f"From {format_duration(stall.start)} in, {state}, and it wrote nothing."} | where
    summary = f"No CPU, GPU or I/O progress for {format_duration(stall.seconds)}."
    return Finding("stalled", summary, facts, advice, evidence.node, start=stall.start, end=stall.end)


def _where(evidence: Evidence, stall: Stretch) -> Facts:
    """Where each process's first thread waited, if py-spy was there to look."""
    captured = {
        event["id"]: event
        for event in evidence.events("stacks")
        if stall.start <= event["time"] <= stall.end + 1
    }
    places: dict[str, list[int]] = {}
    for key, event in captured.items():
        frames = event["threads"][0]["frames"] if event["threads"] else []
        own = [frame for frame in frames if frame[0] and is_own_code(frame[0])]
        if frames and key in evidence.processes:
            places.setdefault("{}:{} in {}".format(*(own or frames)[0]), []).append(
                evidence.processes[key].pid
            )
    lines = [
        f"{place} (pid {', '.join(map(str, pids[:4]))}{', …' * (len(pids) > 4)})"
        for place, pids in places.items()
    ]
    return {"waiting": "\n".join(lines[:5])} if lines else {}


def _possible(
    evidence: Evidence, cause: Cause, silences: list[Stretch], active: list[float]
) -> Finding | None:
    """A deadlocked collective spins at 100%, so only the silence gives it away."""
    last = max(silences, key=lambda stretch: stretch.seconds, default=None)
    if last is None:
        return None
    earlier = [time for time in active if time <= last.start]
    usual = max((stretch.seconds for stretch in silences if stretch.end <= last.start), default=0)
    usual = max(usual, min(evidence.metadata["interval"], 1))
    is_ongoing = cause.kind in ("running", "stopped") and last.seconds >= _SPIN_SECONDS
    is_last = _leads_up_to(evidence, evidence.end, last, 0) if is_ongoing else False
    is_fatal = _leads_up_to(evidence, _failure_time(evidence, cause), last, _SPIN_BEFORE_FAILURE_SECONDS)
    if len(earlier) < 5 or last.seconds < _FAR_LONGER * usual or not (is_last or is_fatal):
        return None
    if not _was_busy(evidence, last) or not _was_watched(evidence, last):
        return None
    facts = {"silence": f"Before that, it was never silent for more than {format_duration(usual)}."}
    facts |= _where(evidence, last)
    advice = (
        "A long computation looks the same. If ranks wait on each other, check that all make the same calls."
    )
    summary = f"Possibly stalled: busy, but with no output or I/O for {format_duration(last.seconds)}."
    return Finding(
        "stalled", summary, facts, advice, evidence.node, possible=True, start=last.start, end=last.end
    )


def _was_busy(evidence: Evidence, stretch: Stretch) -> bool:
    """Under a quota, or on a crowded machine, one that spins gets little CPU but always wants it."""
    return (
        evidence.cpu_seconds(stretch.start, stretch.end) >= stretch.seconds / 4
        or _share_wanting_cpu(evidence, stretch) >= 0.5
        or _gpu_is_busy(evidence.at(stretch.end))
    )


def _share_wanting_cpu(evidence: Evidence, stretch: Stretch) -> float:
    wants_cpu = [
        (sample.time, any(row.state == ord("R") for row in sample.rows(Process).values()))
        for sample in evidence.between(stretch.start, stretch.end)
    ]
    return mean_over_time(wants_cpu)


def _was_watched(evidence: Evidence, stretch: Stretch) -> bool:
    """A machine that slept, or a container that was paused, stopped the recorder along with the job."""
    middle, reach = stretch.start + stretch.seconds / 2, MINUTE + evidence.metadata["interval"]
    return any(middle - it.time <= reach for it in evidence.recording.samples.between(middle, middle))


def _failure_time(evidence: Evidence, cause: Cause) -> float | None:
    if cause.kind not in _MAY_FOLLOW_A_HANG or evidence.events("watch_ended", "still_alive"):
        return None
    words = last_words(evidence)
    told_to_end = [event["time"] for event in evidence.events("signal") if cause.kind != "error"]
    return min([evidence.end, *told_to_end[-1:], *(message.time for message in words.roots[-1:])])


def _leads_up_to(evidence: Evidence, moment: float | None, stretch: Stretch, min_seconds: float) -> bool:
    if moment is None:
        return False
    # The stretch is known only from sample to sample; it lasted until the moment if no sample lies between.
    following, interval = evidence.after(stretch.end), evidence.metadata["interval"]
    if following and following.time < moment - 0.5:
        reaches = _only_woke_to_fail(evidence, stretch.end, moment)
    else:
        reaches = moment - stretch.end <= _LATEST_SAMPLE_SECONDS + interval
    return reaches and max(stretch.end, min(moment, stretch.end + interval)) - stretch.start >= min_seconds


def _only_woke_to_fail(evidence: Evidence, woke: float, failed: float) -> bool:
    """On a busy machine, the little that is left to do after a time-out can take seconds."""
    before, after = (evidence.at(time).row(JobTotals).cpu_ms or 0 for time in (woke, failed))
    is_brief = failed - woke <= _WAKING_SECONDS and (after - before) / 1000 <= _WAKING_CPU_SECONDS
    words = last_words(evidence)
    return is_brief and words.is_second_hand and words.last_work <= woke


def _moves(samples: list[Sample]) -> list[bool]:
    """For each sample, whether the job did I/O, or took or gave up anything, since the one before."""
    flags, level = [], 0
    for before, sample in zip([samples[0], *samples], samples):
        memory = sample.row(JobTotals).memory or 0
        has_grown = abs(memory - level) > 4 * MIB
        level = memory if has_grown else level
        flags.append(has_grown or _counts(before) != _counts(sample))
    return flags


def _counts(sample: Sample) -> object:
    job = sample.row(JobTotals)
    return (
        job.io_bytes,
        job.output_bytes,
        {key: (row.threads, row.fds) for key, row in sample.rows(Process).items()},
    )


def _gpu_is_busy(sample: Sample) -> bool:
    return any(gpu.utilization and gpu.job_processes != 0 for gpu in sample.rows(Gpu).values())


def _is_suspended(sample: Sample) -> bool:
    return sample.row(Process).state in (ord("T"), ord("t"))
