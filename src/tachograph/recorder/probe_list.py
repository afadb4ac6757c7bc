"""The probes, in the order of reading: what changes fastest comes first, and what may be slow comes last."""

from __future__ import annotations

import os
from typing import Any

from tachograph.recorder.cgroups import Cgroups
from tachograph.recorder.journal import Shared
from tachograph.recorder.plan import Plan
from tachograph.recorder.probes.base import Notebook, Probe
from tachograph.recorder.probes.cgroup import CgroupProbe
from tachograph.recorder.probes.disks import DisksProbe, paths_among
from tachograph.recorder.probes.gpus import GpusProbe
from tachograph.recorder.probes.heap import HeapProbe
from tachograph.recorder.probes.host import HostProbe
from tachograph.recorder.probes.kernel import KernelProbe
from tachograph.recorder.probes.neighbours import NeighboursProbe
from tachograph.recorder.probes.processes import ProcessesProbe
from tachograph.recorder.probes.pss import PssProbe
from tachograph.recorder.probes.roles import RolesProbe
from tachograph.recorder.probes.shm import ShmProbe
from tachograph.recorder.probes.stacks import StacksProbe


def make_probes(
    plan: Plan,
    folder: str,
    located: Cgroups,
    start: dict[str, Any],
    processes: ProcessesProbe,
    notebook: Notebook,
    shared: Shared,
) -> list[Probe]:
    proc = "/proc/self" if plan.watch_pid is None else f"/proc/{plan.watch_pid}"
    root = "" if plan.watch_pid is None else f"{proc}/root"
    memory, heap_folder = located.get("memory"), start["heap_folder"]
    return [
        CgroupProbe(located),
        HostProbe(),
        processes,
        ShmProbe(root),
        NeighboursProbe(located, processes, [start["supervisor"], *start["helpers"]]),
        KernelProbe(processes, notebook, start["pid"], memory and memory.path),
        RolesProbe(processes, notebook),
        *([HeapProbe(processes, notebook, shared, folder, heap_folder)] if heap_folder else []),
        DisksProbe(processes, notebook, proc, root, paths_among([*plan.command, *plan.env.values()])),
        PssProbe(processes, notebook),
        GpusProbe(processes, notebook),
        StacksProbe(processes, notebook, plan.env.get("PATH") or os.environ.get("PATH", "")),
    ]
