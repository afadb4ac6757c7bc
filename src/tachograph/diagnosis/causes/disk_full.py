"""A file system that it writes to had no room."""

from __future__ import annotations

import signal

from tachograph.common.units import KIB, format_size
from tachograph.diagnosis.deaths import fatal_death
from tachograph.diagnosis.evidence import Evidence
from tachograph.diagnosis.last_words import last_words
from tachograph.diagnosis.verdict import Cause
from tachograph.record.tables import Disk

_NO_SPACE = (
    r"No space left on device|Disk quota exceeded|database or disk is full|Not enough free space to write"
)
_NOT_ABOUT_DISKS = r"inotify|watch limit"
# torch.save, NumPy and HDF5 lose the error's number on the way up.
WRITE_FAILED = (
    r"(?i)write (?:failed|error)|failed (?:writing|to write)|short write|iostream error|unexpected pos"
    r"|(?:error|could ?n.t|cannot|unable to) (?:while )?writ|requested and \d+ written"
)


def explain(evidence: Evidence) -> Cause | None:
    words, full, death = last_words(evidence), full_disks(evidence), fatal_death(evidence)
    tight = full or full_disks(evidence, or_nearly=True)
    said = words.quote(_NO_SPACE, or_nearby=bool(full)) or (words.quote(WRITE_FAILED) if tight else None)
    had_bus_error = death is not None and death.signal == signal.SIGBUS
    if not (said or (had_bus_error and full)) or words.quote(_NOT_ABOUT_DISKS):
        return None
    facts = {"disk": " ".join(tight)} if tight else {}
    facts |= (
        {"error": said} if said else {"signal": "SIGBUS, as from writing to a mapped file on a full disk."}
    )
    advice = "Free some space, keep fewer checkpoints, or write to another file system."
    reason = "its disk quota was used up" if "quota" in (said or "") else "a disk was full"
    return Cause("disk_full", reason, facts, advice)


def full_disks(evidence: Evidence, or_nearly: bool = False) -> list[str]:
    """Those that the job was seen to write to, or that filled while it ran.

    A job often deletes the file that did not fit. A disk is nearly full if it had no room for another
    write like its largest.
    """
    written = {event["id"] for event in evidence.events("disk_written")}
    recent = evidence.between(evidence.end - 10, evidence.end + 10)
    full = []
    for event in evidence.events("disk"):
        key = event["id"]
        readings = [sample.row(Disk, key) for sample in recent if key in sample.rows(Disk)]
        if not readings:
            continue
        frees = [disk.free or 0 for disk in readings]
        largest_write = max((before - after for before, after in zip(frees, frees[1:])), default=0)
        disk = min(readings, key=lambda disk: (not _is_full(disk), disk.free))
        first = next(sample.row(Disk, key) for sample in evidence.samples if key in sample.rows(Disk))
        is_ours = key in written or not _is_full(first) or evidence.end < 1
        if is_ours and (_is_full(disk) or (or_nearly and min(frees) < largest_write)):
            lack = "no inodes" if disk.inodes_free == 0 else format_size(disk.free or 0)
            full.append(f"{event['mount']} had {lack} free, of {format_size(disk.total or 0)}.")
    return full


def _is_full(disk: Disk) -> bool:
    if disk.free is None or disk.total is None:
        return False
    return disk.inodes_free == 0 or disk.free <= min(max(64 * KIB, disk.total / 1000), 16384 * KIB)
