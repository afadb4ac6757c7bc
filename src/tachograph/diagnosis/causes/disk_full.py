"""A file system that it writes to had no room."""

from __future__ import annotations

import signal

from tachograph.analysis.deaths import fatal_death
from tachograph.analysis.disks import FullDisk, full_disks
from tachograph.analysis.node import NodeModel
from tachograph.analysis.output.final_error import final_error
from tachograph.analysis.run import RunModel
from tachograph.common.units import format_size
from tachograph.diagnosis.rules import Cause
from tachograph.diagnosis.verdict import Facts

_NO_SPACE = (
    r"No space left on device|Disk quota exceeded|database or disk is full|Not enough free space to write"
)
_NOT_ABOUT_DISKS = r"inotify|watch limit"
# torch.save, NumPy and HDF5 lose the error's number on the way up.
WRITE_FAILED = (
    r"(?i)write (?:failed|error)|failed (?:writing|to write)|short write|iostream error|unexpected pos"
    r"|(?:error|could ?n.t|cannot|unable to) (?:while )?writ|requested and \d+ written"
)


def explain(node: NodeModel, run: RunModel) -> Cause | None:
    error, full, death = final_error(node), full_disks(node), fatal_death(node)
    tight = full or full_disks(node, or_nearly=True)
    said = error.quote(_NO_SPACE, or_nearby=bool(full)) or (error.quote(WRITE_FAILED) if tight else None)
    had_bus_error = death is not None and death.signal == signal.SIGBUS
    if not (said or (had_bus_error and full)) or error.quote(_NOT_ABOUT_DISKS):
        return None
    facts = disk_facts(tight)
    if said:
        facts["error"] = said
    else:
        facts["signal"] = "SIGBUS, as from writing to a mapped file on a full disk."
    advice = "Free some space, keep fewer checkpoints, or write to another file system."
    reason = "its disk quota was used up" if said and "quota" in said else "a disk was full"
    return Cause("disk_full", reason, facts, advice)


def disk_facts(disks: list[FullDisk]) -> Facts:
    sentences = [
        f"{disk.mount} had {'no inodes' if disk.is_out_of_inodes else format_size(disk.free)} free, "
        f"of {format_size(disk.total)}."
        for disk in disks
    ]
    return {"disk": " ".join(sentences)} if disks else {}
