"""Memory and CPU limits, set in a cgroup beneath our own that only the job enters."""

from __future__ import annotations

import os
import re
import time
from contextlib import suppress

from tachograph.common.errors import TachoError
from tachograph.system import cgroups, procfs

FLAGS = {"memory": "--memory", "cpu": "--cpus"}
CPU_PERIOD_USEC = 100_000

_OUR_FOLDERS = r"tacho-(job|recorder)-[0-9a-f]{8}"
_MIN_ABANDONED_SECONDS = 60  # a newer one may be waiting for its job


def controllers_for(memory: int | None, cpus: float | None) -> list[str]:
    return [name for name, amount in (("memory", memory), ("cpu", cpus)) if amount]


def why_unavailable(located: cgroups.Cgroups, controller: str) -> str | None:
    """Why no child cgroup with this controller can be made here, if none can."""
    if controller not in located:
        return f"no {controller} cgroup controller is mounted"
    own = located[controller].levels[0]
    if not os.access(own, os.W_OK):
        return f"{own} is not writable"
    if located[controller].version == 2:
        if controller.encode() not in procfs.read(f"{own}/cgroup.controllers").split():
            return f"the {controller} controller is not delegated to {own}"
        if not _is_root(own) and procfs.read(f"{own}/cgroup.procs").split() != [b"%d" % os.getpid()]:
            return f"other processes share {own}, and cgroup v2 then allows no limits beneath it"
    return None


def remedy(controller: str) -> str:
    return (
        f"Run from a systemd session that delegates the {controller} controller, or have whatever starts "
        f"tacho set the limit (docker run {FLAGS[controller]}, Slurm, Kubernetes), which it records too."
    )


def _limit_error(controller: str, reason: str) -> TachoError:
    return TachoError(f"cannot set {FLAGS[controller]}: {reason}. {remedy(controller)}")


class Limits:
    """Makes the job's cgroups. `located` is where the job will be."""

    def __init__(self, memory: int | None, cpus: float | None) -> None:
        own = cgroups.locate()
        self.located = dict(own)
        self._folders: list[str] = []
        wanted = controllers_for(memory, cpus)
        for controller in wanted:
            if reason := why_unavailable(own, controller):
                raise _limit_error(controller, reason)
        suffix = os.urandom(4).hex()
        for controller in wanted:
            try:
                folder = self._make_child(own, controller, suffix)
                if controller == "memory":
                    _limit_memory(folder, own[controller].version, memory or 0)
                else:
                    _limit_cpu(folder, own[controller].version, cpus or 0)
            except OSError as error:
                self.remove()
                raise _limit_error(controller, str(error)) from None

    def enter(self) -> None:
        """Moves the calling process into the job's cgroups."""
        for folder in self._folders:
            procfs.write(f"{folder}/cgroup.procs", str(os.getpid()))

    def remove(self) -> None:
        for folder in self._folders:
            with suppress(OSError):  # the job left a process behind: a later run sweeps it up
                os.rmdir(folder)

    def _make_child(self, own: cgroups.Cgroups, controller: str, suffix: str) -> str:
        parent = own[controller]
        child = parent.child(f"tacho-job-{suffix}")
        if child.levels[0] not in self._folders:
            _sweep(parent.levels[0])
            os.mkdir(child.levels[0])
            self._folders.append(child.levels[0])
            if parent.version == 2 and not _is_root(parent.levels[0]):
                # A v2 cgroup hands out controllers only once it has no process of its own.
                aside = f"{parent.levels[0]}/tacho-recorder-{suffix}"
                os.mkdir(aside)
                procfs.write(f"{aside}/cgroup.procs", str(os.getpid()))
        if parent.version == 2:
            procfs.write(f"{parent.levels[0]}/cgroup.subtree_control", f"+{controller}")
        self.located |= {name: child for name, hierarchy in own.items() if hierarchy == parent}
        return child.levels[0]


def _is_root(folder: str) -> bool:
    return not os.path.exists(f"{folder}/cgroup.events")


def _sweep(parent: str) -> None:
    """Remove cgroups of ours that were left behind. The kernel refuses while one is in use."""
    for entry in os.scandir(parent):
        with suppress(OSError):
            if (
                re.fullmatch(_OUR_FOLDERS, entry.name)
                and time.time() - entry.stat().st_mtime > _MIN_ABANDONED_SECONDS
            ):
                os.rmdir(entry.path)


def _limit_memory(folder: str, version: int, size: int) -> None:
    size -= size % procfs.PAGE
    _set(f"{folder}/memory.limit_in_bytes" if version == 1 else f"{folder}/memory.max", str(size))
    # Otherwise the job would go on past its limit, in swap.
    swap, allowance = ("memory.memsw.limit_in_bytes", size) if version == 1 else ("memory.swap.max", 0)
    if os.path.exists(f"{folder}/{swap}"):
        _set(f"{folder}/{swap}", str(allowance))


def _limit_cpu(folder: str, version: int, cpus: float) -> None:
    quota = round(cpus * CPU_PERIOD_USEC)
    if version == 1:
        _set(f"{folder}/cpu.cfs_period_us", str(CPU_PERIOD_USEC))
        _set(f"{folder}/cpu.cfs_quota_us", str(quota))
    else:
        _set(f"{folder}/cpu.max", f"{quota} {CPU_PERIOD_USEC}")


def _set(path: str, value: str) -> None:
    try:
        procfs.write(path, value)
    except OSError as error:
        raise OSError(
            f"the kernel refused {value} for {os.path.basename(path)} ({error.strerror}); "
            "an enclosing limit may be lower"
        ) from None
    if (found := procfs.read(path).decode().strip()) != value:
        raise OSError(f"{path} was set to {value} but reads {found}")
