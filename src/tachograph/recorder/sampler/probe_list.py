"""Which probes a run has."""

from __future__ import annotations

from tachograph.record.events import JobStarted
from tachograph.recorder.plan import Plan
from tachograph.recorder.sampler.probes.base import EventQueue, Probe
from tachograph.recorder.sampler.probes.cgroup import CgroupProbe, NeighboursProbe
from tachograph.recorder.sampler.probes.collectives import CollectivesProbe
from tachograph.recorder.sampler.probes.crashes import CrashesProbe
from tachograph.recorder.sampler.probes.disks import DisksProbe, paths_among
from tachograph.recorder.sampler.probes.footprint import FootprintProbe
from tachograph.recorder.sampler.probes.gpu_heap import GpuHeapProbe
from tachograph.recorder.sampler.probes.gpus import GpusProbe
from tachograph.recorder.sampler.probes.heap import HeapProbe
from tachograph.recorder.sampler.probes.host import HostProbe
from tachograph.recorder.sampler.probes.kernel import KernelProbe
from tachograph.recorder.sampler.probes.processes import ProcessesProbe
from tachograph.recorder.sampler.probes.provenance import ProvenanceProbe
from tachograph.recorder.sampler.probes.pss import PssProbe
from tachograph.recorder.sampler.probes.roles import RolesProbe
from tachograph.recorder.sampler.probes.shm import ShmProbe
from tachograph.recorder.sampler.probes.stacks import StacksProbe
from tachograph.recorder.sampler.probes.steps import StepsProbe
from tachograph.recorder.shared import SharedState
from tachograph.system.cgroups import Cgroups


def make_probes(
    plan: Plan,
    folder: str,
    located: Cgroups,
    start: JobStarted,
    processes: ProcessesProbe,
    events: EventQueue,
    shared: SharedState,
) -> list[Probe]:
    """The probes in the order of reading: what changes fastest first, and what may be slow last."""
    proc = "/proc/self" if plan.watch_pid is None else f"/proc/{plan.watch_pid}"
    root = "" if plan.watch_pid is None else f"{proc}/root"
    memory, heap_folder = located.get("memory"), start.heap_folder
    cgroup = CgroupProbe(located, events.now)
    gpus = GpusProbe(processes, events, has_share=bool(plan.gpus or plan.granted))
    probes: list[Probe | None] = [
        cgroup,
        HostProbe(),
        processes,
        ShmProbe(root),
        NeighboursProbe(located, processes, [start.supervisor, *start.helpers]),
        KernelProbe(processes, events, start.pid, memory and memory.path),
        StepsProbe(events, shared),
        # These three come before the files of the dead are removed.
        GpuHeapProbe(processes, gpus, events, shared, folder, heap_folder) if heap_folder else None,
        CollectivesProbe(processes, events, shared, folder, heap_folder)
        if heap_folder and plan.stacks
        else None,
        FootprintProbe(located, start, processes, events),
        RolesProbe(processes, events),
        HeapProbe(processes, events, shared, folder, heap_folder) if heap_folder else None,
        CrashesProbe(events, heap_folder, start.pid) if heap_folder and plan.stacks else None,
        StacksProbe(processes, events, shared, folder) if plan.stacks else None,
        DisksProbe(processes, events, proc, root, paths_among([*plan.command, *plan.env.values()])),
        PssProbe(processes, cgroup, events),
        gpus,
        ProvenanceProbe(plan, start.pid, processes, gpus, events, folder),
    ]
    return list(filter(None, probes))
