"""Free space where the job writes, or might."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from contextlib import suppress

from tachograph.record.events import DiskFound, DiskWritten
from tachograph.record.tables import Disk, Row, Tables
from tachograph.recorder.sampler.probes.base import EventQueue, Probe
from tachograph.recorder.sampler.probes.processes import ProcessesProbe
from tachograph.system import procfs

# A checkpoint is open too briefly to be seen, so local disks are watched unasked.
_LOCAL_KINDS = {"btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"}
_SYSTEM_FOLDERS = ("/boot/", "/dev/", "/etc/", "/proc/", "/run/", "/snap/", "/sys/", "/var/lib/")
_MAX_UNASKED_DISKS = 16
_MAX_SEARCH_GAP_SECONDS = 5
_SEARCHES_PER_MOUNT_LISTING = 12  # an automounter may have added some


class DisksProbe(Probe):
    """Reads the free space of local disks, and of those that the job names or has files open on."""

    subject = "free disk space"
    period = 0.2

    def __init__(
        self, processes: ProcessesProbe, events: EventQueue, proc: str, root: str, mentioned: list[str]
    ) -> None:
        self._processes = processes
        self._events = events
        self._proc = proc
        self._root = root
        self._mentioned = mentioned
        self._mounts: list[procfs.MountEntry] = []
        self._watched: dict[str, tuple[int, str]] = {}  # by device: the key and the mount point
        self._written: set[int] = set()
        self._searches = 0
        self._next_search = 0.0

    def read(self) -> Tables:
        if not self._mounts:
            self._watch_likely_places()
        if self._events.now() >= self._next_search:
            self._next_search = self._events.now() + min(self._searches, _MAX_SEARCH_GAP_SECONDS)
            self._search_open_files()
        rows: dict[int, Row] = {}
        for key, point in self._watched.values():
            self.subject = f"free disk space, because of {point}"  # told if this hangs
            with suppress(OSError):  # unmounted since, or not ours to see
                found = os.statvfs(self._root + point)
                if found.f_blocks:
                    inodes = found.f_favail if found.f_files else None
                    rows[key] = Disk(found.f_bavail * found.f_frsize, inodes, found.f_blocks * found.f_frsize)
        self.subject = DisksProbe.subject
        return {Disk: rows}

    def _watch_likely_places(self) -> None:
        self._mounts = procfs.mounts(self._proc)
        with suppress(OSError):
            self._watch(os.readlink(f"{self._proc}/cwd"))
        for path in self._mentioned:
            self._watch(path)
        for mount in self._mounts:
            is_system = (mount.point + "/").startswith(_SYSTEM_FOLDERS)
            if mount.kind in _LOCAL_KINDS and not is_system and len(self._watched) < _MAX_UNASKED_DISKS:
                self._watch(mount.point)

    def _search_open_files(self) -> None:
        """Watches the disks that the top process and, in turn, one other are writing to."""
        members = list(self._processes.members.values())
        self._searches += 1
        with suppress(OSError):
            if self._searches % _SEARCHES_PER_MOUNT_LISTING == 0:
                self._mounts = procfs.mounts(self._proc)
        for member in {members[0], members[self._searches % len(members)]} if members else ():
            for link, path in member.open_paths().items():
                with suppress(OSError):
                    is_written = path.startswith("/") and os.lstat(link).st_mode & stat.S_IWUSR
                    key = self._watch(path) if is_written else None
                    if key is not None and key not in self._written:
                        self._written.add(key)
                        self._events.add(DiskWritten(id=key))

    def _watch(self, path: str) -> int | None:
        """The key of the file system that holds `path`. The path is not touched, since that can hang."""
        if (path + "/").startswith(("/dev/", "/proc/", "/sys/", "/memfd:")):
            return None
        holding = (mount for mount in self._mounts if (path + "/").startswith(mount.point.rstrip("/") + "/"))
        mount = max(reversed(list(holding)), key=lambda mount: len(mount.point), default=None)
        if mount is None or not mount.writable or mount.kind == "autofs":
            return None
        if mount.device not in self._watched:
            self._events.add(DiskFound(id=len(self._watched), mount=mount.point))
            self._watched[mount.device] = (len(self._watched), mount.point)
        return self._watched[mount.device][0]


def paths_among(words: Iterable[str]) -> list[str]:
    """The absolute paths in arguments such as `--out=/scratch/run`, or in environment values."""
    values = (word.rpartition("=")[2] for word in words)
    return [value for value in values if value.startswith("/") and ":" not in value]
