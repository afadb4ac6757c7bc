"""Chooses where on this machine the sampler's library and its state can safely be kept."""

from __future__ import annotations

import os
import stat
from contextlib import suppress

from tachograph.system import procfs

# Local, and able to overwrite a preallocated block in place. A copy-on-write file system (btrfs, ZFS) needs
# free space for that, so on a full disk a store to the mapping would kill the job.
_DISKS = ("ext4", "xfs", "overlay")
_MIN_FREE_BYTES = 128 << 20
_STAT_BLOCK_BYTES = 512

# Set by a target, for a folder that outlasts the job's container or is the only one that can be written.
SCRATCH_VARIABLE = "TACHO_SCRATCH"


def library_folders() -> list[str]:
    """Folders for the library, best first.

    The lasting ones lead, since a daemon keeps its LD_PRELOAD for as long as it lives.
    """
    # Root's children may change user, so its copy is where all can read it.
    cache = "/var/cache" if os.geteuid() == 0 else os.path.expanduser("~/.cache")
    return [os.path.join(cache, "tachograph"), *map(_user_folder, _scratch_folders())]


def state_roots() -> list[str]:
    """Folders of this user's that may hold state folders, whether or not they exist."""
    return [f"{_user_folder(folder)}-heap" for folder in _scratch_folders()]


def usable_state_roots() -> list[str]:
    """The state roots that are safe and have room.

    Disks come first: what is in tmpfs counts against the job's memory limit and can't be evicted.
    """
    kinds = {mount.point: mount.kind for mount in procfs.mounts()}
    shm = os.stat("/dev/shm").st_dev if os.path.exists("/dev/shm") else None
    disks: list[str] = []
    memory: list[str] = []
    for root in state_roots():
        try:
            parent = os.path.realpath(os.path.dirname(root))
            kind = _file_system(parent, kinds)
            if kind not in (*_DISKS, "tmpfs") or os.stat(parent).st_dev == shm:
                continue
            space = os.statvfs(parent)
        except OSError:
            continue
        if space.f_bavail * space.f_frsize >= _MIN_FREE_BYTES:
            is_chosen = root == f"{_user_folder(os.environ.get(SCRATCH_VARIABLE, ''))}-heap"
            (disks if kind in _DISKS or is_chosen else memory).append(root)
    return disks + memory


def is_in_memory(folder: str) -> bool:
    """Whether the folder's files are in RAM for good, where they count against the job's memory limit."""
    kinds = {mount.point: mount.kind for mount in procfs.mounts()}
    return _file_system(os.path.realpath(folder), kinds) == "tmpfs"


def footprint(folder: str) -> int | None:
    """The bytes that a state folder's files take, on disk or in RAM. It costs one `stat` for each process."""
    try:
        names = os.listdir(folder)
    except OSError:
        return None
    blocks = 0
    for name in names:
        with suppress(OSError):  # its process has died, and it has been read
            blocks += os.lstat(os.path.join(folder, name)).st_blocks
    return blocks * _STAT_BLOCK_BYTES


def claim(folder: str, mode: int) -> None:
    """Make the folder if need be, and check that nobody else can put files in it."""
    if not os.path.lexists(folder):
        os.makedirs(folder, mode, exist_ok=True)
        if is_ours(folder):
            os.chmod(folder, mode)  # whatever the umask
    if not is_ours(folder):
        raise PermissionError(f"{folder} is not this user's alone")


def is_ours(folder: str) -> bool:
    status = os.lstat(folder)
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o022


def _scratch_folders() -> list[str]:
    named = (os.environ.get(name, "") for name in ("TMPDIR", "XDG_RUNTIME_DIR"))
    folders = [os.environ.get(SCRATCH_VARIABLE, ""), "/var/tmp", "/tmp", *named, "/run"]
    return list(dict.fromkeys(filter(os.path.isabs, folders)))


def _user_folder(scratch: str) -> str:
    return os.path.join(scratch, f"tachograph-{os.geteuid()}")


def _file_system(path: str, kinds: dict[str, str]) -> str | None:
    while path not in kinds and path != "/":
        path = os.path.dirname(path)
    return kinds.get(path)
