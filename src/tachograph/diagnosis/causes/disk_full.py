"""A file system that it writes to had no room."""

from __future__ import annotations

from tachograph.diagnosis.evidence import Evidence
from tachograph.diagnosis.last_words import last_words
from tachograph.diagnosis.verdict import Cause
from tachograph.record.tables import Disk
from tachograph.units import KIB, format_size

_NO_SPACE = r"No space left on device|Disk quota exceeded|database or disk is full"
_NOT_ABOUT_DISKS = r"inotify|watch limit"
# torch.save, NumPy and HDF5 lose the error's number on the way up.
_WRITE_FAILED = (
    r"(?i)write (?:failed|error)|failed (?:writing|to write)|short write|iostream error|unexpected pos"
    r"|(?:error|could ?n.t|cannot|unable to) (?:while )?writ|requested and \d+ written"
)


def explain(evidence: Evidence) -> Cause | None:
    words, full = last_words(evidence), full_disks(evidence)
    said = words.quote(_NO_SPACE) or (words.quote(_WRITE_FAILED) if full else None)
    if said is None or words.quote(_NOT_ABOUT_DISKS):
        return None
    facts = {"disk": " ".join(full)} if full else {}
    facts["error"] = words.quote(_NO_SPACE, or_nearby=True) or said
    advice = "Free some space, keep fewer checkpoints, or write to another file system."
    return Cause(
        "disk_full", "its disk quota was used up" if "quota" in said else "a disk was full", facts, advice
    )


def full_disks(evidence: Evidence) -> list[str]:
    """Those that the job was seen to write to, or that filled while it ran."""
    written = {event["id"] for event in evidence.events("disk_written")}
    recent = evidence.between(evidence.end - 10, evidence.end + 10)
    full = []
    for event in evidence.events("disk"):
        key = event["id"]
        disk = next(
            (sample.row(Disk, key) for sample in recent[::-1] if _is_full(sample.row(Disk, key))), None
        )
        first = next((sample.row(Disk, key) for sample in evidence.samples if key in sample.rows(Disk)), disk)
        if disk and first and (key in written or not _is_full(first) or evidence.end < 1):
            lack = "no inodes" if disk.inodes_free == 0 else format_size(disk.free or 0)
            full.append(f"{event['mount']} had {lack} free, of {format_size(disk.total or 0)}.")
    return full


def _is_full(disk: Disk) -> bool:
    if disk.free is None or disk.total is None:
        return False
    return disk.inodes_free == 0 or disk.free <= min(max(64 * KIB, disk.total / 1000), 16384 * KIB)
