"""Notices that a job has stopped, though a tracker may chatter on and its ranks may spin as they wait."""

from __future__ import annotations

from tachograph.analysis import thresholds
from tachograph.analysis.conditions import gpu_is_busy
from tachograph.common.units import format_duration
from tachograph.record.events import Hung, Resumed
from tachograph.record.metrics import TOP_PROCESS
from tachograph.record.tables import JobTotals, Process, Sample, Standstill
from tachograph.recorder.sampler.probes.base import EventQueue, Probe
from tachograph.recorder.sampler.probes.collectives import CollectivesProbe
from tachograph.recorder.sampler.probes.stacks import StacksProbe
from tachograph.recorder.sampler.probes.steps import StepsProbe
from tachograph.recorder.sampler.stacks.stillness import Still

_MAX_LINES = 3


class HangWatch:
    """Adds `Standstill` to samples, and the events of a long one to the record."""

    def __init__(self, events: EventQueue, probes: list[Probe]) -> None:
        self._events = events
        self._stacks = next((it for it in probes if isinstance(it, StacksProbe)), None)
        self._counters = [it for it in probes if isinstance(it, (StepsProbe, CollectivesProbe))]
        self._since = self._last_time = self._longest = self._active_at = self._runnable = 0.0
        self._cpu_ms = 0
        self._io: object = None
        self._is_hung = self._has_warned = False

    def signs(self) -> tuple[Still | None, float | None]:
        """The arguments of `update`."""
        loop = self._stacks.loop if self._stacks else None
        stepped_at = max((it.moved_at for it in self._counters if it.moved_at is not None), default=None)
        return loop.stillness.still if loop else None, stepped_at

    def update(self, sample: Sample, still: Still | None, stepped_at: float | None) -> str | None:
        """`stepped_at` is the time of the last step or collective. Returns a warning, once in a run."""
        now, job = sample.time, sample.row(JobTotals)
        since = (
            now if still is None or self._was_held(sample) else self._quiet_since(sample, still, stepped_at)
        )
        if since > self._since:
            if not self._is_hung:
                self._longest = max(self._longest, self._last_time - self._since)
            self._since, self._cpu_ms, self._runnable = since, job.cpu_ms or 0, 0
            if self._is_hung:
                self._is_hung = False
                self._events.add(Resumed())
        self._last_time, seconds = now, now - self._since
        if still is None or seconds < max(
            thresholds.STANDSTILL_SECONDS, thresholds.STANDSTILL_RATIO * self._longest
        ):
            return None
        sample.tables[Standstill] = {0: Standstill(round(self._since * 1000))}
        if seconds < thresholds.STALL_SECONDS or self._is_hung:
            return None
        self._is_hung = True
        self._events.add(Hung(since=round(self._since, 3)))
        had_warned, self._has_warned = self._has_warned, True
        return None if had_warned else _warning(seconds, still)

    def _was_held(self, sample: Sample) -> bool:
        """Whoever suspended the job or its machine knows why it does nothing."""
        is_after_gap = sample.time - self._last_time > thresholds.UNWATCHED_SECONDS
        return is_after_gap or sample.row(Process, TOP_PROCESS).is_suspended

    def _quiet_since(self, sample: Sample, still: Still, stepped_at: float | None) -> float:
        now, job = sample.time, sample.row(JobTotals)
        io, self._io = self._io, (job.io_bytes, job.output_bytes)
        if io != self._io or gpu_is_busy(sample) or still.spinning:
            self._active_at = now
        # Other threads, or programs that are not Python, may be doing the work.
        cores = thresholds.STANDSTILL_CORES + thresholds.SPINNING_RANK_CORES * still.spinning
        seconds = max(now - self._since, thresholds.STANDSTILL_SECONDS)
        if ((job.cpu_ms or 0) - self._cpu_ms) / 1000 > cores * seconds:
            return now
        # On a busy machine they may be trying to, and get hardly any CPU.
        if not still.spinning and any(row.is_runnable for row in sample.rows(Process).values()):
            self._runnable += now - self._last_time
        if self._runnable >= thresholds.RUNNABLE_SHARE * seconds:
            return now
        # A job that has shown no steps may be getting on with anything that can be seen.
        return max(still.since, self._active_at if stepped_at is None else stepped_at)


def _warning(seconds: float, still: Still) -> str:
    lines = [f"{line.file.rpartition('/')[2]}:{line.line} in {line.function}" for line in still.lines]
    where = f", waiting at {' and at '.join(lines[:_MAX_LINES])}" if lines else ""
    return f"the job has made no progress for {format_duration(seconds)}{where}. `tacho why` shows more."
