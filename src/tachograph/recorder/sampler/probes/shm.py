"""The job's /dev/shm."""

from __future__ import annotations

import os

from tachograph.record.tables import Shm, Tables
from tachograph.recorder.sampler.probes.base import Probe, Unavailable


def read_shm(root: str = "") -> Shm:
    found = os.statvfs(f"{root}/dev/shm")
    if not found.f_blocks:  # mounted with no size, so the kernel keeps no count
        return Shm()
    return Shm((found.f_blocks - found.f_bfree) * found.f_frsize, found.f_blocks * found.f_frsize)


class ShmProbe(Probe):
    """Reads the size and use of /dev/shm, as seen from `root`."""

    subject = "/dev/shm"

    def __init__(self, root: str) -> None:
        self._root = root
        self._has_read = False

    def read(self) -> Tables:
        try:
            shm = read_shm(self._root)
        except (FileNotFoundError, PermissionError) as error:
            if self._has_read:  # a watched process has ended, and its root with it
                return {}
            raise Unavailable(error.strerror) from None
        self._has_read = True
        return {Shm: {0: shm}}
