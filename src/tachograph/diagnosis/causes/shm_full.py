"""/dev/shm had no room."""

from __future__ import annotations

import re
import signal

from tachograph.common.units import format_size
from tachograph.diagnosis.deaths import fatal_death
from tachograph.diagnosis.evidence import Evidence
from tachograph.diagnosis.last_words import last_words
from tachograph.diagnosis.verdict import Cause
from tachograph.record.tables import Disk

_NO_SPACE = r"No space left on device"
_NO_SPACE_IN_SHM = (
    rf"(?:/dev/shm|shared memory|</torch_|/psm_|SemLock).*{_NO_SPACE}|{_NO_SPACE}.*(?:/dev/shm|/psm_)"
    r"|Error while creating shared memory segment /dev/shm/nccl"
)
_REFUSED_SIZE = r"Not enough free space to write (\d+) bytes"


def explain(evidence: Evidence) -> Cause | None:
    words, death = last_words(evidence), fatal_death(evidence)
    had_bus_error = death is not None and death.signal == signal.SIGBUS
    moment = (death.process.ended if death and death.process else None) or evidence.end
    readings = [(time, shm.used, shm.total) for time, shm in evidence.shm_readings if shm.used is not None]
    recent = [(used, total) for time, used, total in readings if time >= moment - 10 and total]
    used, total = max(recent, default=(0, 0))
    said = words.quote(_NO_SPACE_IN_SHM)
    if total and used >= 0.98 * total:
        said = said or words.quote(_NO_SPACE + r"(?!: ')")  # one that names another file is about that
    # NumPy names no file, but says how much did not fit.
    refused = words.quote(_REFUSED_SIZE)
    if refused and (size := re.search(_REFUSED_SIZE, refused)) and total:
        disks = [disk.free or 0 for sample in evidence.samples[-3:] for disk in sample.rows(Disk).values()]
        said = said or (refused if total - used < int(size[1]) <= min(disks, default=0) else None)
    # It fills and empties between samples, so it is rarely seen full. But a bus error has other causes.
    was_filling = bool(total) and used >= total / 2 and (used >= 0.98 * total or used > readings[0][1])
    if not said and not (had_bus_error and was_filling):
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
    victim = evidence.victim(death.process) if death and had_bus_error else None
    return Cause("shm_full", "shared memory (/dev/shm) was full", facts, advice, victim)
