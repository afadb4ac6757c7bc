"""Memory that the job freed and glibc kept."""

from __future__ import annotations

from itertools import takewhile

from tachograph.common.units import MIB, format_size
from tachograph.diagnosis import heap
from tachograph.diagnosis.evidence import Evidence
from tachograph.diagnosis.kills import fatal_kill
from tachograph.diagnosis.verdict import Cause, Finding

_TEARDOWN_SECONDS = 5


def find(evidence: Evidence, cause: Cause) -> Finding | None:
    # It must have lasted: a job that has just freed its data on the way out has lost nothing by it.
    teardown = None if evidence.is_running or fatal_kill(evidence) else _teardown_seen_at(evidence)
    last = heap.held_at(evidence, teardown - 0.001) if teardown else heap.held_at_end(evidence)
    earlier = heap.held_at(evidence, (teardown or evidence.end) - 1)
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


def _teardown_seen_at(evidence: Evidence) -> float | None:
    """The first of the last snapshots, if in those the job was giving its memory back."""
    states = evidence.recording.heap.between(evidence.end - _TEARDOWN_SECONDS, evidence.end)
    most = max((state.job_memory for state in states), default=0)
    leaving = list(takewhile(lambda state: state.job_memory < 0.9 * most, reversed(states)))
    return leaving[-1].time if leaving else None
