"""Findings about GPU memory."""

from __future__ import annotations

from tachograph.analysis.episodes.gpu_growth import GpuGrowth, gpu_growth
from tachograph.analysis.node import NodeModel
from tachograph.analysis.run import RunModel
from tachograph.common.units import format_size
from tachograph.diagnosis import gpu_facts, places, wording
from tachograph.diagnosis.rules import Cause, Observation


def growth_of(node: NodeModel, cause: Cause) -> GpuGrowth | None:
    return cause.gpu_failure.growth if cause.gpu_failure else gpu_growth(node)


def gpu_memory_growth(node: NodeModel, run: RunModel, cause: Cause) -> Observation | None:
    growth = growth_of(node, cause)
    if growth is None:
        return None
    line = growth.lines[0]
    pace = (
        f"{format_size(growth.amount)}, pass after pass" if growth.passes else gpu_facts.growth_rate(growth)
    )
    return Observation(
        "gpu_memory_growth",
        f"GPU memory grew steadily, by {pace}.",
        gpu_facts.growth_facts(growth) | {"gpu": wording.gpu(node, growth.gpu)},
        gpu_facts.growth_advice(growth),
        None if growth.passes else growth,
        origin=places.place_in_process(node, line.pid, line.stack, growth.end),
    )


def gpu_fragmentation(node: NodeModel, run: RunModel, cause: Cause) -> Observation | None:
    failure = cause.gpu_failure
    if failure is None or failure.reason != "fragmentation":
        return None
    facts = {"why": gpu_facts.fragmentation(failure)}
    summary = "The GPU's free memory was in pieces."
    return Observation("gpu_fragmentation", summary, facts, gpu_facts.DEFRAGMENT, origin=cause.origin)
