"""Finds a process's cgroups on v1, v2 and hybrid hosts."""

from __future__ import annotations

import os
from typing import NamedTuple

from tachograph.system import procfs

CONTROLLERS = ("memory", "cpu", "pids")
UNIFIED = "unified"


class Hierarchy(NamedTuple):
    """Where a process is in one controller's tree."""

    version: int
    path: str  # as the kernel names it
    levels: tuple[str, ...]  # folders: the process's own cgroup, then each visible ancestor

    def child(self, name: str) -> Hierarchy:
        levels = (os.path.join(self.levels[0], name), *self.levels)
        return Hierarchy(self.version, os.path.join(self.path, name), levels)


Cgroups = dict[str, Hierarchy]


def locate(pid: int | str = "self", root: str = "") -> Cgroups:
    """The process's cgroups by controller.

    `UNIFIED` is the v2 tree, which has pressure on a hybrid host too.
    """
    try:
        memberships = os.fsdecode(procfs.read(f"{root}/proc/{pid}/cgroup")).splitlines()
        mounts = procfs.mounts(f"{root}/proc/self")
    except (OSError, ValueError):
        return {}
    found: Cgroups = {}
    for _, names, path in (line.split(":", 2) for line in memberships):
        for name in names.split(",") if names else [UNIFIED]:
            for mount in mounts:
                serves = (
                    mount.kind == "cgroup" and name in mount.options if names else mount.kind == "cgroup2"
                )
                levels = _levels(root + mount.point, mount.root, path) if serves else ()
                if levels and name in (*CONTROLLERS, UNIFIED):
                    found[name] = Hierarchy(1 if names else 2, path, levels)
    if UNIFIED in found:
        offered = procfs.KernelFile(f"{found[UNIFIED].levels[-1]}/cgroup.controllers", keep_open=False).read()
        for name in CONTROLLERS:
            if name.encode() in offered.split():
                found.setdefault(name, found[UNIFIED])
    return found


def _levels(mount_point: str, mount_root: str, path: str) -> tuple[str, ...]:
    """The folders of a cgroup and its ancestors.

    Empty if the mount, which may hold only a container's part of the tree, does not reach `path`.
    """
    parts, mounted = ([part for part in text.split("/") if part] for text in (path, mount_root))
    if parts[: len(mounted)] != mounted or ".." in parts:
        return ()
    below = parts[len(mounted) :]
    levels = tuple(os.path.join(mount_point, *below[:depth]) for depth in range(len(below), -1, -1))
    return levels if os.path.exists(f"{levels[0]}/cgroup.procs") else ()


def counting_folder(memory: Hierarchy) -> str | None:
    """The innermost cgroup that accounts for memory. In v2 that can be an ancestor."""
    name = "memory.usage_in_bytes" if memory.version == 1 else "memory.current"
    return next((level for level in memory.levels if os.path.exists(f"{level}/{name}")), None)
