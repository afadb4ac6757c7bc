"""/dev/shm had no room."""

from __future__ import annotations

import re
import signal

from tachograph.analysis import thresholds
from tachograph.analysis.deaths import fatal_death
from tachograph.analysis.node import NodeModel
from tachograph.analysis.output.final_error import final_error
from tachograph.analysis.output.messages import Quote
from tachograph.analysis.run import RunModel
from tachograph.common.units import format_size
from tachograph.diagnosis.rules import Cause
from tachograph.record.tables import Disk

_NO_SPACE = r"No space left on device"
_NO_SPACE_IN_SHM = (
    rf"(?:/dev/shm|shared memory|</torch_|/psm_|SemLock).*{_NO_SPACE}|{_NO_SPACE}.*(?:/dev/shm|/psm_)"
    r"|Error while creating shared memory segment /dev/shm/nccl"
)
_REFUSED_SIZE = r"Not enough free space to write (\d+) bytes"


def explain(node: NodeModel, run: RunModel) -> Cause | None:
    death = fatal_death(node)
    had_bus_error = death is not None and death.signal == signal.SIGBUS
    moment = (death.process.ended if death and death.process else None) or node.end
    readings = [(time, shm.used, shm.total) for time, shm in node.shm_readings if shm.used is not None]
    since = moment - thresholds.LAST_MOMENTS_SECONDS
    used, total = max(
        ((used, total) for time, used, total in readings if time >= since and total), default=(0, 0)
    )
    was_full = total > 0 and used >= thresholds.SHM_FULL_SHARE * total
    said = _error_about_it(node, was_full, total - used if total else None)
    # A bus error has other causes, so the job must be seen to have filled it.
    was_filling = total > 0 and used >= thresholds.SHM_FILLING_SHARE * total and used > readings[0][1]
    if not said and not (had_bus_error and (was_full or was_filling)):
        return None
    facts = {}
    if total:
        facts["limit"] = f"/dev/shm holds {format_size(total)}. The most seen in use was {format_size(used)}."
    if said:
        facts["error"] = said
    else:
        facts["signal"] = (
            "SIGBUS, which a process gets when it touches shared memory that there is no room for."
        )
    advice = (
        "Make /dev/shm larger: --shm here, --shm-size in Docker, a memory volume in Kubernetes. "
        "Or use fewer DataLoader workers, or a lower prefetch_factor."
    )
    victim = death.process if death and had_bus_error else None
    return Cause("shm_full", "shared memory (/dev/shm) was full", facts, advice, victim)


def _error_about_it(node: NodeModel, was_full: bool, free: int | None) -> Quote | None:
    error = final_error(node)
    if said := error.quote(_NO_SPACE_IN_SHM):
        return said
    if was_full and (
        said := error.quote(_NO_SPACE + r"(?!: ')")
    ):  # one that names another file is about that
        return said
    # NumPy names no file, but says how much did not fit.
    said = error.quote(_REFUSED_SIZE)
    if said and (size := re.search(_REFUSED_SIZE, said)) and free is not None:
        disks = [
            disk for it in node.samples[-thresholds.SHM_DISK_SAMPLES :] for disk in it.rows(Disk).values()
        ]
        fits_every_disk = disks and all(disk.free is not None and int(size[1]) <= disk.free for disk in disks)
        return said if free < int(size[1]) and fits_every_disk else None
    return None
