"""What can be seen and done on this machine, and how to get the rest."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from typing import NamedTuple

from tachograph.common.units import GIB, format_size
from tachograph.record import machine
from tachograph.record.home import make_runs_folder, runs_folder
from tachograph.recorder.sampler.probes.shm import read_shm
from tachograph.system import cgroups, limits, linux, private_shm, procfs, systemd
from tachograph.system.cgroup_reader import CgroupReader
from tachograph.system.kernel_log import KernelLog

_TRIAL_SECONDS = 15
_TRIAL_MEMORY_BYTES, _TRIAL_CPUS = GIB, 0.01
_LIST_GPUS = """
from tachograph.gpus.nvml import Nvml
print(", ".join(device.name or device.uuid for device in Nvml().devices))
"""
_MOUNT_SHM = "from tachograph.system import private_shm; private_shm.mount(4096)"


class Check(NamedTuple):
    """One line of `tacho doctor`."""

    name: str
    ok: bool
    detail: str
    remedy: str | None = None


def survey() -> list[Check]:
    if sys.platform != "linux":
        return [Check("recording", False, f"this is {sys.platform}", "Run jobs on Linux.")]
    return [
        _store(),
        *_container(),
        _shm(),
        _kernel_log(),
        _worker_statuses(),
        _stacks(),
        _pressure(),
        _gpus(),
        limit("memory"),
        limit("cpu"),
        _private_shm(),
        _logout(),
    ]


def limit(controller: str) -> Check:
    name = limits.FLAGS[controller]
    problem = limits.why_unavailable(cgroups.locate(), controller)
    if problem is None:
        return Check(name, True, "set in a child cgroup")
    scope = systemd.scope_command()
    amounts = (_TRIAL_MEMORY_BYTES, None) if controller == "memory" else (None, _TRIAL_CPUS)
    trial = f"from tachograph.system.limits import Limits; Limits{amounts}"
    if scope and _trial(trial, scope)[0]:
        return Check(name, True, "set in a systemd scope")
    return Check(name, False, problem, limits.remedy(controller))


def _trial(code: str, wrapper: list[str] | None = None) -> tuple[bool, str]:
    """Runs code that may hang, or cannot be undone, in a child. Returns its success and its last line."""
    command = [*(wrapper or []), sys.executable, "-c", code]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_TRIAL_SECONDS, check=False)
    except subprocess.TimeoutExpired:
        return False, "it does not answer"
    last_line = (done.stderr if done.returncode else done.stdout).strip().rpartition("\n")[2]
    return done.returncode == 0, last_line.partition(": ")[2] if done.returncode else last_line


def _store() -> Check:
    folder = runs_folder()
    try:
        make_runs_folder(folder)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"trial")
    except OSError as error:
        return Check(
            "store",
            False,
            f"{folder}: {error.strerror}",
            "Set TACHO_HOME to a folder you can write. A team's is opened with `chmod 3770` (docs/teams.md).",
        )
    return Check("store", True, f"{folder}, {format_size(shutil.disk_usage(folder).free)} free")


def _container() -> list[Check]:
    located = cgroups.locate()
    cgroup = CgroupReader(located).read()
    if cgroup.memory_current is None:
        remedy = (
            "Mount /sys/fs/cgroup, or run in a cgroup with the memory controller (`systemd-run --scope`)."
        )
        return [Check("container", False, "no cgroup accounts for this process's memory", remedy)]
    in_force = [
        f"memory {format_size(cgroup.memory_max)}" if cgroup.memory_max else "",
        f"{cgroup.quota_cpus:g} CPUs" if cgroup.quota_cpus else "",
        f"{cgroup.pids_max} pids" if cgroup.pids_max else "",
    ]
    detail = f"cgroup v{located['memory'].version}; limits: {', '.join(filter(None, in_force)) or 'none'}"
    counter = Check("OOM counter", True, "kills in the job's cgroup are counted")
    if cgroup.oom_kill is None:
        counter = Check("OOM counter", False, "kills are not counted", "It needs Linux 4.13 or later.")
    return [Check("container", True, detail), counter]


def _shm() -> Check:
    shm = read_shm() if os.path.isdir("/dev/shm") else None
    if shm is None or shm.total is None:
        return Check("/dev/shm", False, "it is missing, or has no size", "Give the job its own with --shm.")
    if shm.used is None:
        return Check("/dev/shm", True, format_size(shm.total))
    return Check("/dev/shm", True, f"{format_size(shm.used)} of {format_size(shm.total)} used")


def _kernel_log() -> Check:
    without = "Without it, a kill's victim is inferred from the OOM counter."
    if not machine.here().sees_host_pids:
        return Check("kernel log", False, "its pids are not this container's", without)
    try:
        KernelLog().close()
    except OSError as error:
        remedy = f"{without} An administrator can open it: sysctl kernel.dmesg_restrict=0."
        return Check("kernel log", False, f"/dev/kmsg: {error.strerror}", remedy)
    return Check("kernel log", True, "it names the victim of an OOM kill")


def _stacks() -> Check:
    scope = procfs.yama_scope()
    if scope and scope > procfs.ANCESTORS_ONLY:
        remedy = (
            "An administrator can allow it: sysctl kernel.yama.ptrace_scope=1. From 3, that takes a reboot."
        )
        return Check(
            "stacks", False, f"Yama's ptrace_scope is {scope}, which forbids most users to read a job", remedy
        )
    return Check("stacks", True, "a job's threads may be read from outside")


def _worker_statuses() -> Check:
    with subprocess.Popen(["true"]) as child:
        pidfd = linux.open_pidfd(child.pid)
    if linux.exit_status(child.pid, pidfd) is None:
        remedy = "It needs Linux 6.15 or later. Until then, what their parents print is used."
        return Check("exit statuses", False, "how workers ended is rarely seen", remedy)
    return Check("exit statuses", True, "how every sampled process ended")


def _pressure() -> Check:
    if procfs.KernelFile("/proc/pressure/memory", keep_open=False).read():
        return Check("pressure", True, "time lost waiting for CPU, memory and I/O")
    return Check("pressure", False, "the kernel keeps no pressure figures", "Boot it with psi=1.")


def _gpus() -> Check:
    ok, detail = _trial(_LIST_GPUS)
    remedy = "Check that `nvidia-smi` works. A container needs `--gpus`, or a nvidia.com/gpu request."
    return Check("GPUs", ok, detail, None if ok else remedy)


def _private_shm() -> Check:
    if _trial(_MOUNT_SHM)[0]:
        return Check("--shm", True, "set in a private mount")
    return Check("--shm", False, "no private mount can be made", private_shm.REMEDY)


def _logout() -> Check:
    if risks := systemd.logout_risks(os.getuid()):
        return Check("--detach", False, "a job may not survive logout", " ".join(risks))
    return Check("--detach", True, "logind is not set to end a job at logout")
