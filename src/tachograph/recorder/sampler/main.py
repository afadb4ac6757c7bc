"""The sampling process: reads the probes and appends to the record until the job has ended."""

from __future__ import annotations

import json
import os
import select
import time
from collections import Counter
from contextlib import suppress

from tachograph.common.log import warn
from tachograph.heap import preload
from tachograph.record import create, layout
from tachograph.record.event_log import EventWriter
from tachograph.record.events import JobExited, JobStarted, OomCounted, SupervisorLost, Warned
from tachograph.record.sample_writer import SampleWriter
from tachograph.record.tables import Cgroup, Gpu, Host, JobTotals, Peaks, Sample, Shm
from tachograph.recorder.finding_checks import FindingChecks, FindingHook
from tachograph.recorder.plan import Plan
from tachograph.recorder.sampler.forecast import Forecast, GpuForecast
from tachograph.recorder.sampler.hang_watch import HangWatch
from tachograph.recorder.sampler.pace import Pace
from tachograph.recorder.sampler.probe_list import make_probes
from tachograph.recorder.sampler.probe_runner import ProbeRunner
from tachograph.recorder.sampler.probes.base import EventQueue
from tachograph.recorder.sampler.probes.gpu_heap import GpuHeapProbe
from tachograph.recorder.sampler.probes.processes import ProcessesProbe
from tachograph.recorder.sampler.summary_writer import SummaryWriter
from tachograph.recorder.shared import SharedState
from tachograph.system import procfs
from tachograph.system.cgroups import Cgroups
from tachograph.system.oom_alarm import OomAlarm
from tachograph.system.process_tree import ProcessTree

_AFTER_OOM_SECONDS = 0.1


def run(plan: Plan, folder: str, located: Cgroups, shared: SharedState, control: int) -> None:
    """Samples the job from its start to its end.

    The supervisor writes one line to `control` when the job has started, and an empty one when it has ended.
    """
    with open(control, "rb", buffering=0) as lines:
        if start := lines.readline().strip():
            try:
                Sampler(plan, folder, located, shared, JobStarted(**json.loads(start))).run(control)
            except OSError as error:
                shared.warn_of_store(error)
    # A thread that is stuck on a mount outlives our exit, and whoever reads stderr would wait for it.
    with suppress(OSError):
        os.close(2)


class Sampler:
    """The loop that reads the probes, appends a sample, and sleeps."""

    def __init__(
        self, plan: Plan, folder: str, located: Cgroups, shared: SharedState, start: JobStarted
    ) -> None:
        self._folder = folder
        self._shared = shared
        self._start = start
        self._events = EventQueue(shared.now)
        self._samples = SampleWriter(os.path.join(folder, layout.SAMPLES))
        self._summary = SummaryWriter(folder, plan.interval)
        self._event_file = EventWriter(folder, "sampler")
        adopter = start.supervisor if plan.watch_pid is None else None
        tree = ProcessTree(start.pid, start.start_ticks or 0, adopter, start.helpers)
        self._processes = ProcessesProbe(tree, start.pid, self._events, shared, plan.detailed)
        probes = make_probes(plan, folder, located, start, self._processes, self._events, shared)
        self._runner = ProbeRunner(probes, self._events)
        self._alarm = OomAlarm(located.get("memory"))
        self._pace = Pace(plan.interval)
        self._forecast = Forecast()
        weights = next((it.weights for it in probes if isinstance(it, GpuHeapProbe)), Counter)
        self._gpu_forecast = GpuForecast(weights, plan.gpu_share)
        self._hangs = HangWatch(self._events, probes)
        self._stalls = self._checks = None
        if plan.stall_timeout:
            from tachograph.recorder.sampler.stall_guard import StallGuard  # late, since few jobs need it

            self._stalls = StallGuard(plan, folder, start, self._events, probes)
        if plan.on_finding:
            self._checks = FindingChecks(FindingHook(*plan.on_finding))
        self._has_own_limit = bool(plan.memory)
        self._peaks = Peaks()
        self._oom_kills: int | None = None
        self._is_orphaned = self._should_end = False

    def run(self, control: int) -> None:
        was_alarmed = False
        while not self._should_end:
            began = time.process_time()
            sample = self._sample()
            wait = self._pace.after(sample, time.process_time() - began)
            if was_alarmed:  # the kill comes just after the notice
                wait = min(wait, _AFTER_OOM_SECONDS)
            was_alarmed = self._sleep(control, sample.time + wait, listen=not was_alarmed)
            if self._is_orphaned and not procfs.is_alive(self._start.pid, self._start.start_ticks):
                break
        create.release_space(self._folder)
        self._sample(is_last=True)
        if self._stalls:
            self._stalls.finish()
        if self._is_orphaned and self._start.heap_folder:
            preload.remove(self._start.heap_folder)
        if self._is_orphaned and self._processes.top_status is not None:
            self._events.add(JobExited(status=self._processes.top_status))
            self._write_events()

    def _sample(self, is_last: bool = False) -> Sample:
        now = self._shared.now()
        sample = Sample(now, self._runner.read(is_last))
        self._peaks = _updated_peaks(self._peaks, sample)
        sample.tables[Peaks] = {0: self._peaks}
        self._note_oom_kills(sample)
        warnings = {} if is_last else self._warnings(sample)
        for topic, text in warnings.items():
            self._events.add(Warned(topic=topic, text=text))
        self._write_events()  # first, so that no sample has a row which no event names
        try:
            self._samples.append(now, sample.tables)
            self._summary.add(sample)
        except OSError as error:
            self._shared.warn_of_store(error)
        for text in warnings.values():
            warn(text)
        if self._stalls:
            self._stalls.act()
        if self._checks and not is_last:
            self._checks.poll(self._shared_room(sample))
        return sample

    def _shared_room(self, sample: Sample) -> int | None:
        """What is left of the memory that our own processes would take from the job."""
        cgroup, available = sample.row(Cgroup), sample.row(Host).memory_available
        is_shared = not self._has_own_limit and cgroup.memory_max and cgroup.memory_held is not None
        left = (cgroup.memory_max or 0) - (cgroup.memory_held or 0) if is_shared else None
        return min((it for it in (left, available) if it is not None), default=None)

    def _warnings(self, sample: Sample) -> dict[str, str]:
        signs = self._hangs.signs()
        found = {
            "forecast": self._forecast.warning(sample),
            "gpu_forecast": self._gpu_forecast.warning(sample),
            "hang": self._hangs.update(sample, *signs),
        }
        if self._stalls:
            found["stall_timeout"] = self._stalls.warning(sample, *signs)
        if self._checks:
            found["on_finding"] = self._checks.warning(self._shared_room(sample))
        return {topic: text for topic, text in found.items() if text}

    def _note_oom_kills(self, sample: Sample) -> None:
        """Adds an event when the count rises, so that a reader of a long run can find those samples."""
        count = sample.row(Cgroup).oom_kill
        if count is not None:
            if self._oom_kills is not None and count > self._oom_kills:
                self._events.add(OomCounted())
            self._oom_kills = count

    def _write_events(self) -> None:
        try:
            while self._events.pending:
                self._event_file.queue(self._events.pending.popleft())
            self._event_file.flush()
        except OSError as error:
            self._shared.warn_of_store(error)

    def _sleep(self, control: int, until: float, listen: bool) -> bool:
        """Sleeps, and returns whether the OOM alarm cut it short."""
        quiet_until = 0.0 if listen else until
        while True:
            now, waiting = self._shared.now(), select.poll()
            if not self._is_orphaned:
                waiting.register(control, select.POLLIN)
            if self._alarm.fd is not None and now >= quiet_until:
                waiting.register(self._alarm.fd, self._alarm.poll_mask)
            wake = min(until, quiet_until) if now < quiet_until else until
            ready = dict(waiting.poll(max(0.0, wake - now) * 1000))
            if control in ready:
                self._should_end = bool(os.read(control, 1))
                self._is_orphaned = not self._should_end
                if self._is_orphaned:
                    self._events.add(SupervisorLost())
                return False
            if ready and self._alarm.has_fired():
                return True
            if self._shared.now() >= until:
                return False
            if ready:
                quiet_until = now + _AFTER_OOM_SECONDS


def _updated_peaks(peaks: Peaks, sample: Sample) -> Peaks:
    gpu_memory = [gpu.job_memory for gpu in sample.rows(Gpu).values() if gpu.job_memory is not None]
    latest = Peaks(
        job_memory=sample.row(JobTotals).memory,
        shm_used=sample.row(Shm).used,
        gpu_memory=max(gpu_memory, default=None),
    )
    return Peaks(*(old if new is None else max(new, old or 0) for old, new in zip(peaks, latest)))
