"""Memory that the job freed and glibc kept."""

from __future__ import annotations

from tachograph.diagnosis import heap
from tachograph.diagnosis.evidence import Evidence
from tachograph.diagnosis.verdict import Cause, Finding
from tachograph.units import MIB, format_size


def find(evidence: Evidence, cause: Cause) -> Finding | None:
    # It must have lasted: a job that has just freed its data on the way out has lost nothing by it.
    last, earlier = heap.held_at_end(evidence), heap.held_at(evidence, evidence.end - 1)
    # A process that is being killed cannot be measured again, but nothing live has taken that room.
    moments = [last._replace(retained=last.retained or min(last.unexplained, earlier.retained)), earlier]
    held = max(moments, key=lambda moment: moment.retained)
    if min(moment.retained for moment in moments) < 100 * MIB or held.retained < 0.4 * held.memory:
        return None
    facts = {"kept": f"{format_size(held.retained)} of the job's {format_size(held.memory)} is free heap."}
    advice = (
        "A few live blocks pin the freed ones around them. Set MALLOC_MMAP_THRESHOLD_=65536, "
        "call malloc_trim(0) after freeing a lot, or preload jemalloc."
    )
    summary = f"The allocator keeps {format_size(held.retained)} that the job has freed."
    return Finding(
        "allocator_retention", summary, facts, advice, evidence.node, start=evidence.end, end=evidence.end
    )
