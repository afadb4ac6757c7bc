"""Hardware Xids, which NVML tells only to those listening at the time, noted for everyone else."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from tachograph.common.errors import TachoError
from tachograph.common.units import DAY
from tachograph.gpus import pids, state
from tachograph.gpus.nvml import HARDWARE_XIDS

_SUFFIX = ".fault"
_MAX_NOTE_BYTES = 256
_REMEMBERED_SECONDS = DAY  # a reset cannot be seen, and must not leave the GPU shut for good


def note(uuid: str, xid: int) -> None:
    """Leaves a note of the Xid for other processes, if it is a hardware fault."""
    if xid in HARDWARE_XIDS:
        with suppress(OSError, TachoError):
            if uuid not in noted():
                _, fd = state.create(_SUFFIX)
                with open(fd, "w") as file:
                    file.write(f"{pids.boot_id()} {uuid} {xid}\n")


def noted() -> dict[str, str]:
    """A description of each recently noted fault, by the GPU's UUID."""
    faults = {}
    for path, fd, status in state.files(_SUFFIX):
        with suppress(OSError, ValueError, KeyError):
            boot_id, uuid, xid = os.read(fd, _MAX_NOTE_BYTES).decode().split()
            if boot_id == pids.boot_id() and abs(time.time() - status.st_mtime) < _REMEMBERED_SECONDS:
                faults[uuid] = f"Xid {xid}, {HARDWARE_XIDS[int(xid)]} (noted in {state.plain(path)})"
            else:
                state.discard(path)
    return faults
