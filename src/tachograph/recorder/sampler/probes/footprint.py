"""What the recorder itself takes of the job's memory limit."""

from __future__ import annotations

from functools import cached_property

from tachograph.common.units import KIB
from tachograph.heap import places
from tachograph.record.events import JobStarted
from tachograph.record.tables import Footprint, Tables
from tachograph.recorder.sampler.probes.base import EventQueue, Probe
from tachograph.recorder.sampler.probes.processes import ProcessesProbe
from tachograph.system import cgroups, procfs

_MAX_GAP_SECONDS = 60  # it soon settles, so each gap between readings is as long as the run so far


class FootprintProbe(Probe):
    """Measures our processes where they share the job's cgroup, and the heap's files if in RAM."""

    subject = "the recorder's own memory"

    def __init__(
        self, located: cgroups.Cgroups, start: JobStarted, processes: ProcessesProbe, events: EventQueue
    ) -> None:
        self._memory = located.get("memory")
        self._pids = {start.supervisor, *start.helpers}
        self._heap_folder = start.heap_folder
        self._processes = processes
        self._events = events
        self._row = Footprint()
        self._due = 0.0
        self._changes = (0, 0)

    def read(self) -> Tables:
        now, changes = self._events.now(), (len(self._processes.members), self._processes.killed)
        is_due = now >= self._due
        if is_due:
            self._due = now + min(now, _MAX_GAP_SECONDS)
        if is_due and self._shares_cgroup:
            self._row = self._row._replace(processes=sum(map(_anonymous, self._pids)))
        if (is_due or changes != self._changes) and self._folder_in_ram:
            self._row = self._row._replace(heap_files=places.footprint(self._folder_in_ram))
        self._changes = changes
        return {Footprint: {0: self._row}} if self._row.total else {}

    @cached_property
    def _shares_cgroup(self) -> bool:
        return self._memory is not None and cgroups.locate().get("memory") == self._memory

    @cached_property
    def _folder_in_ram(self) -> str | None:
        return self._heap_folder if self._heap_folder and places.is_in_memory(self._heap_folder) else None


def _anonymous(pid: int) -> int:
    """They are forked from one another, so pages that they share must count once."""
    rollup = procfs.of_process(pid, "smaps_rollup")
    shared_out = procfs.field(rollup, b"Pss_Anon:", KIB)  # since Linux 5.3
    return shared_out or procfs.field(rollup, b"Private_Dirty:", KIB) or 0
