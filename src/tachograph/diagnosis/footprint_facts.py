"""What a verdict says of the recorder's own part in a kill."""

from __future__ import annotations

from tachograph.analysis import thresholds
from tachograph.analysis.footprint import footprint_at
from tachograph.analysis.kills import Kill
from tachograph.analysis.node import NodeModel
from tachograph.common.units import format_size
from tachograph.diagnosis.rules import Supporting
from tachograph.diagnosis.verdict import Facts

_PARTS = "its processes", "the heap sampler's files, which are in a tmpfs"


def recorder_took_much(node: NodeModel, kill: Kill) -> bool:
    """Whether the recorder's own memory is among the reasons for a kill."""
    return _took(node, kill, thresholds.FOOTPRINT_MAJOR_SHARE)


def footprint_facts(node: NodeModel, kill: Kill) -> Facts:
    if not _took(node, kill, thresholds.FOOTPRINT_NOTABLE_SHARE):
        return {}
    sizes = zip(footprint_at(node, kill.time), _PARTS)
    parts = " and ".join(f"{format_size(size)} in {what}" for size, what in sizes if size)
    text = f"Under the same limit, tacho itself held {parts}."
    return {"recorder": text if recorder_took_much(node, kill) else Supporting(text)}


def footprint_advice(node: NodeModel, kill: Kill) -> str | None:
    if not recorder_took_much(node, kill):
        return None
    ours = footprint_at(node, kill.time)
    remedy = "Run it with `--no-heap`, or raise the limit." if ours.heap_files else "Raise the limit."
    return f"The job might have fitted without tacho's own {format_size(ours.total)}. {remedy}"


def _took(node: NodeModel, kill: Kill, share: float) -> bool:
    if kill.scope != "cgroup" or not kill.limit:
        return False
    return footprint_at(node, kill.time).total >= share * kill.limit
