"""Whether the limits that tacho shares with the job leave room to record it."""

from __future__ import annotations

import os
import resource

from tachograph.record.tables import Cgroup

_MIN_SPARE_PIDS = 16  # our own threads and processes, and a few for the job
_MIN_SPARE_DESCRIPTORS = 64
_MIN_FILE_BYTES = 1024 * 1024


def tight_process_limit() -> str | None:
    """The limit, as a user would name it, under which recording would fail."""
    descriptors, file_bytes = (
        resource.getrlimit(it)[0] for it in (resource.RLIMIT_NOFILE, resource.RLIMIT_FSIZE)
    )
    if descriptors - len(os.listdir("/proc/self/fd")) < _MIN_SPARE_DESCRIPTORS:
        return "the limit on open files (ulimit -n)"
    if 0 <= file_bytes < _MIN_FILE_BYTES:
        return "the limit on a file's size (ulimit -f)"
    return None


def tight_pids_limit(cgroup: Cgroup) -> str | None:
    if cgroup.pids_max and cgroup.pids_max - (cgroup.pids_current or 0) < _MIN_SPARE_PIDS:
        return "the pids limit"
    return None
