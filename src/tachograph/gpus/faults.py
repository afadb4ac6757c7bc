"""Hardware Xids, which NVML tells only to those listening at the time, noted for everyone else."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import suppress

from tachograph.common.errors import TachoError
from tachograph.common.units import DAY
from tachograph.gpus import pids, state, xids
from tachograph.gpus.nvml import Nvml

_SUFFIX = ".fault"
_MAX_NOTE_BYTES = 256
_REMEMBERED_SECONDS = DAY  # an older driver does not show a reset, which must not leave the GPU shut for good


def note(uuid: str, xid: int) -> None:
    """Leaves a note of the Xid for other processes, if the GPU needs a reset."""
    if xids.needs_reset(xid):
        with suppress(OSError, TachoError):
            if all((own, number) != (uuid, xid) for _, own, number in _notes()):
                _, fd = state.create(_SUFFIX)
                with open(fd, "w") as file:
                    file.write(f"{pids.boot_id()} {uuid} {xid}\n")


def noted(nvml: Nvml) -> dict[str, str]:
    """A description of each recently noted fault, by the GPU's UUID.

    A driver that had asked for a GPU's recovery, and no longer does, shows that it has been reset.
    """
    notes = sorted(_notes(), key=lambda it: it[2] != xids.RECOVERY_CHANGED)
    asked = {uuid for _, uuid, xid in notes if xid == xids.RECOVERY_CHANGED}
    reset = {it.uuid for it in nvml.devices if it.uuid in asked and it.needs_recovery() is False}
    faults = {}
    for path, uuid, xid in notes:
        if uuid in reset:
            state.discard(path)
        else:
            faults[uuid] = f"Xid {xid}, {xids.HARDWARE_XIDS[xid]} (noted in {state.plain(path)})"
    return faults


def _notes() -> Iterator[tuple[str, str, int]]:
    """Each note's path, UUID and Xid."""
    for path, fd, status in state.files(_SUFFIX):
        with suppress(OSError, ValueError):
            boot_id, uuid, xid = os.read(fd, _MAX_NOTE_BYTES).decode().split()
            if boot_id != pids.boot_id() or abs(time.time() - status.st_mtime) >= _REMEMBERED_SECONDS:
                state.discard(path)
            elif xids.needs_reset(int(xid)):
                yield path, uuid, int(xid)
