"""The probes, in the order of reading: what changes fastest comes first, and what may be slow comes last."""

from __future__ import annotations

import os

from tachograph.record.events import JobStarted
from tachograph.recorder.journal import Shared
from tachograph.recorder.plan import Plan
from tachograph.recorder.sampler.probes.base import EventQueue, Probe
from tachograph.recorder.sampler.probes.cgroup import CgroupProbe
from tachograph.recorder.sampler.probes.disks import DisksProbe, paths_among
from tachograph.recorder.sampler.probes.gpus import GpusProbe
from tachograph.recorder.sampler.probes.heap import HeapProbe
from tachograph.recorder.sampler.probes.host import HostProbe
from tachograph.recorder.sampler.probes.kernel import KernelProbe
from tachograph.recorder.sampler.probes.neighbours import NeighboursProbe
from tachograph.recorder.sampler.probes.processes import ProcessesProbe
from tachograph.recorder.sampler.probes.pss import PssProbe
from tachograph.recorder.sampler.probes.roles import RolesProbe
from tachograph.recorder.sampler.probes.shm import ShmProbe
from tachograph.recorder.sampler.probes.stacks import StacksProbe
from tachograph.system.cgroups import Cgroups


def make_probes(
    plan: Plan,
    folder: str,
    located: Cgroups,
    start: JobStarted,
    processes: ProcessesProbe,
    events: EventQueue,
    shared: Shared,
) -> list[Probe]:
    proc = "/proc/self" if plan.watch_pid is None else f"/proc/{plan.watch_pid}"
    root = "" if plan.watch_pid is None else f"{proc}/root"
    memory, heap_folder = located.get("memory"), start.heap_folder
    return [
        CgroupProbe(located),
        HostProbe(),
        processes,
        ShmProbe(root),
        NeighboursProbe(located, processes, [start.supervisor, *start.helpers]),
        KernelProbe(processes, events, start.pid, memory and memory.path),
        RolesProbe(processes, events),
        *([HeapProbe(processes, events, shared, folder, heap_folder)] if heap_folder else []),
        DisksProbe(processes, events, proc, root, paths_among([*plan.command, *plan.env.values()])),
        PssProbe(processes, events),
        GpusProbe(processes, events),
        StacksProbe(processes, events, plan.env.get("PATH") or os.environ.get("PATH", "")),
    ]
