"""The file systems that were full as the job ended."""

from __future__ import annotations

from typing import NamedTuple

from tachograph.analysis import thresholds
from tachograph.analysis.node import NodeModel
from tachograph.analysis.series import clamp
from tachograph.record.events import DiskFound, DiskWritten
from tachograph.record.tables import Disk


class FullDisk(NamedTuple):
    """A file system at its fullest."""

    mount: str
    free: int
    total: int
    is_out_of_inodes: bool


def full_disks(node: NodeModel, or_nearly: bool = False) -> list[FullDisk]:
    """The full ones among those that the job was seen to write to, or that filled while it ran.

    A job often deletes the file that did not fit. A disk is nearly full if it had no room for another
    write like its largest.
    """
    written = {event.id for event in node.events(DiskWritten)}
    reach = thresholds.LAST_MOMENTS_SECONDS
    recent = node.between(node.end - reach, node.end + reach)
    full = []
    for disk in node.events(DiskFound):
        rows = (sample.row(Disk, disk.id) for sample in recent)
        readings = [
            (not _is_full(row), FullDisk(disk.mount, row.free, row.total, row.inodes_free == 0))
            for row in rows
            if row.free is not None and row.total is not None
        ]
        if not readings:
            continue
        frees = [reading.free for _, reading in readings]
        largest_write = max((before - after for before, after in zip(frees, frees[1:])), default=0)
        had_room, fullest = min(readings, key=lambda reading: (reading[0], reading[1].free))
        first = next(sample.row(Disk, disk.id) for sample in node.samples if disk.id in sample.rows(Disk))
        is_ours = disk.id in written or not _is_full(first) or node.end < thresholds.DISK_INSTANT_JOB_SECONDS
        if is_ours and (not had_room or (or_nearly and min(frees) < largest_write)):
            full.append(fullest)
    return full


def _is_full(disk: Disk) -> bool:
    if disk.free is None or disk.total is None:
        return False
    unusable = clamp(thresholds.DISK_FULL_SHARE * disk.total, thresholds.DISK_FULL_BYTES)
    return disk.inodes_free == 0 or disk.free <= unusable
