"""A GPU failed under the job."""

from __future__ import annotations

from tachograph.analysis import gpus, thresholds
from tachograph.analysis.node import NodeModel
from tachograph.analysis.output.earlier import GPU_ERROR
from tachograph.analysis.output.final_error import final_error
from tachograph.analysis.run import RunModel
from tachograph.diagnosis import wording
from tachograph.diagnosis.rules import Cause
from tachograph.gpus.device import LOST
from tachograph.gpus.xids import HARDWARE_XIDS, RECOVERY_CHANGED
from tachograph.record.events import GpuLost, XidReported

_HARDWARE_ERROR = r"uncorrectable (?:ECC|NVLink) error"


def explain(node: NodeModel, run: RunModel) -> Cause | None:
    error = final_error(node)
    said = error.quote(GPU_ERROR)
    has_other_reason = error.is_explained and not said
    max_delay = thresholds.GPU_FAULT_TIMEOUT_SECONDS if said else thresholds.GPU_FAULT_NOTICED_SECONDS
    faults = [(event.time, event.id, LOST) for event in node.events(GpuLost)]
    faults += [
        (event.time, event.id, f"Xid {event.xid}, {HARDWARE_XIDS[event.xid]}")
        for event in sorted(node.events(XidReported), key=lambda it: it.xid != RECOVERY_CHANGED)
        if event.xid in HARDWARE_XIDS
    ]
    facts = {}
    for time, key, meaning in faults:
        used = gpus.was_used(node, key, time)
        if node.end - time <= max_delay and not has_other_reason and (used or (used is None and said)):
            facts["gpu"] = f"{wording.gpu(node, key)}: {meaning}."
    if not facts and not error.quote(_HARDWARE_ERROR):
        return None
    if said:
        facts["error"] = said
    advice = (
        "The fault is not in your code. Run on another GPU, and report this one to whoever runs the machine."
    )
    return Cause("gpu_fault", "a GPU hardware fault", facts, advice)
