"""One recorder's record, as the rules want to ask about it. Nothing is read until a rule does."""

from __future__ import annotations

import re
import signal
from bisect import bisect_right
from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any, TypeVar

from tachograph.diagnosis.verdict import Victim
from tachograph.record.events import ContainerExited, Event
from tachograph.record.metrics import TOP_PROCESS
from tachograph.record.run import ProcessInfo, Recording
from tachograph.record.tables import AnyRow, Cgroup, JobTotals, Peaks, Process, Sample, Shm

Result = TypeVar("Result")
Subject = TypeVar("Subject")

KILLED = 128 + signal.SIGKILL  # as a container's exit code

_MOST_MOMENTS = 20
_TEARDOWN_SECONDS = 10  # a large process is slow to die, and its job or container ends only after it


class Evidence:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        is_running = recording.is_running  # before any event is read, since it may end meanwhile
        self.container_exit = recording.first(ContainerExited)
        self.is_running = is_running and not self.container_exit
        self.metadata = recording.metadata
        self.node = recording.place.node
        self.ending = recording.ending
        # The exit code, or minus the signal:
        self.status: int | None = self.ending.get("status") if self.ending else None
        if self.container_exit and not self.ending:
            # Any other code may be the recorder's own, or made up by the platform after a reboot.
            self.status = {0: 0, KILLED: -signal.SIGKILL}.get(self.container_exit["status"])
        self.remembered: dict[object, Any] = {}

    def events(self, *kinds: str) -> list[Event]:
        return [event for event in self.recording.events if event["event"] in kinds]

    @property
    def exit_code(self) -> int | None:
        if self.ending and self.ending["event"] == "start_failed":
            return 125
        if self.container_exit and not self.ending:
            return int(self.container_exit["status"])
        return self.status if self.status is None or self.status >= 0 else 128 - self.status

    @property
    def gave_up(self) -> bool:
        """Whether it failed by its own decision, in which case its last words may say why."""
        return self.status is not None and (self.status > 0 or self.status == -signal.SIGABRT)

    @cached_property
    def last_sample(self) -> Sample:
        return self.recording.samples.last() or Sample(0, {})

    @cached_property
    def end(self) -> float:
        """When it ended, or else the last moment that anything was recorded."""
        if self.ending:
            return float(self.ending["time"])
        return max([self.last_sample.time, *(event["time"] for event in self.recording.events[-1:])])

    def is_at_the_end(self, time: float) -> bool:
        return bool(self.end - time <= _TEARDOWN_SECONDS + self.metadata["interval"])

    @property
    def was_sampled_to_the_end(self) -> bool:
        if any(warning["topic"] == "sampler" for warning in self.events("warning")):
            return False
        return bool(self.samples_alive) and self.is_at_the_end(self.samples_alive[-1].time)

    @property
    def peaks(self) -> Peaks:
        return self.last_sample.row(Peaks)

    @cached_property
    def unsampled_peak(self) -> int:
        """The largest that any one process got, by the kernel's account, if sampling missed that. Else 0."""
        rows = [row for sample in self.samples for row in sample.rows(Process).values()]
        mapped = max((row.rss_file or 0 for row in rows), default=0)
        largest: int = (self.ending or {}).get("max_rss", 0) - mapped
        return largest if largest > 1.2 * (self.peaks.job_memory or 0) else 0

    @cached_property
    def samples(self) -> list[Sample]:
        """All of a short run; of a long one, an outline that is whole around kills and at the end."""
        moments = [event["time"] for event in self.events("kernel_oom_kill", "oom_counted")]
        return self.recording.samples.outline(moments[-_MOST_MOMENTS:])

    @cached_property
    def samples_alive(self) -> list[Sample]:
        return [sample for sample in self.samples if sample.time <= self.end and sample.row(JobTotals).memory]

    @cached_property
    def _times(self) -> list[float]:
        return [sample.time for sample in self.samples]

    def forget_samples(self) -> None:
        """They are read again if asked for. Those of a hundred nodes together would fill a gigabyte."""
        for name in ("samples", "samples_alive", "cgroup_readings", "shm_readings"):
            self.__dict__.pop(name, None)
        self.remembered.clear()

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

    def cpu_seconds(self, start: float, end: float) -> float:
        """What the job is sure to have used between two moments."""
        first, last = (self.after(start) or self.at(start)).row(JobTotals), self.at(end).row(JobTotals)
        return max(0, (last.cpu_ms or 0) - (first.cpu_ms or 0)) / 1000

    @cached_property
    def cgroup_readings(self) -> list[tuple[float, Cgroup]]:
        return self._readings(Cgroup, "cgroup")

    @cached_property
    def shm_readings(self) -> list[tuple[float, Shm]]:
        return self._readings(Shm, "shm")

    def _readings(self, table: type[AnyRow], name: str) -> list[tuple[float, AnyRow]]:
        """The sampler's, with the supervisor's from just before the start and just after the end."""
        fields: tuple[str, ...] = table._fields  # type: ignore[attr-defined]
        readings = [(sample.time, sample.row(table)) for sample in self.samples if sample.rows(table)]
        for event in self.events("start", "exit"):
            if event.get(name) is not None:
                time = 0.0 if event["event"] == "start" else event["time"]
                readings.append((time, table(*map(event[name].get, fields))))
        return sorted(readings, key=lambda reading: reading[0])

    @cached_property
    def processes(self) -> dict[int, ProcessInfo]:
        """With the top process, even if it ended before the sampler saw it."""
        found = dict(self.recording.processes)
        for start in self.events("start")[:1]:
            unseen = ProcessInfo(
                TOP_PROCESS, start["pid"], None, start["name"] or "?", 0, start["start_ticks"]
            )
            top = found.setdefault(TOP_PROCESS, unseen)
            if self.ending and self.ending["event"] == "exit":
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

    def victim(self, process: ProcessInfo | None) -> Victim | None:
        return Victim(self.node, process.pid, process.name) if process else None


def remembered(work: Callable[[Evidence], Result]) -> Callable[[Evidence], Result]:
    """For an analysis that several rules share."""

    @wraps(work)
    def recall(evidence: Evidence) -> Result:
        if work not in evidence.remembered:
            evidence.remembered[work] = work(evidence)
        return evidence.remembered[work]  # type: ignore[no-any-return]

    return recall


def remembered_for_each(work: Callable[[Evidence, Subject], Result]) -> Callable[[Evidence, Subject], Result]:
    """The same, for an analysis of one object, such as a kill."""

    @wraps(work)
    def recall(evidence: Evidence, subject: Subject) -> Result:
        key = work, id(subject)
        if key not in evidence.remembered:
            evidence.remembered[key] = work(evidence, subject), subject  # kept, or its id could be reused
        return evidence.remembered[key][0]  # type: ignore[no-any-return]

    return recall


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
