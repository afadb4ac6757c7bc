"""What the kernel log says about the job."""

from __future__ import annotations

from collections import deque

from tachograph.record import machine
from tachograph.record.events import KernelLogOpened
from tachograph.record.tables import Tables
from tachograph.recorder.sampler.probes.base import EventQueue, Probe, Unavailable
from tachograph.recorder.sampler.probes.processes import ProcessesProbe
from tachograph.system.kernel_log import KernelLog

_REMEMBERED_SAMPLES = 3  # the log may name a process that has just left the job


class KernelProbe(Probe):
    """Records the OOM kills and crashes that the kernel logs for the job and its cgroup."""

    subject = "the kernel log"
    is_often_absent = True

    def __init__(self, processes: ProcessesProbe, events: EventQueue, top: int, cgroup: str | None) -> None:
        self._processes = processes
        self._events = events
        self._top = top
        self._cgroup = cgroup
        self._log: KernelLog | None = None
        self._recent_pids: deque[set[int]] = deque(maxlen=_REMEMBERED_SAMPLES)

    def read(self) -> Tables:
        if self._log is None:
            if not machine.here().sees_host_pids:
                raise Unavailable("its pids are not this container's")
            try:
                self._log = KernelLog()
            except OSError:
                raise Unavailable("it is closed to this user") from None
            self._events.add(KernelLogOpened())
        self._recent_pids.append(self._processes.pids)
        for entry in self._log.new_entries():
            event = entry.event
            event.is_job = event.pid == self._top or any(event.pid in pids for pids in self._recent_pids)
            # Of other people's processes, only those that the job's own counter will count.
            if event.is_job or (entry.cgroup and entry.cgroup == self._cgroup):
                self._events.add(event)
        return {}
