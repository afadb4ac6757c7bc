"""What to ask for next time. Where the run does not show the need, nothing is suggested."""

from __future__ import annotations

import math
from collections.abc import Collection

from tachograph.analysis import gpus, thresholds
from tachograph.analysis.conditions import mapped_bytes
from tachograph.analysis.episodes.accumulation import open_ended_burst
from tachograph.analysis.episodes.copy_on_write import copy_on_write
from tachograph.analysis.episodes.cpu_throttling import cpu_throttling
from tachograph.analysis.episodes.growth import (
    Growth,
    ended_by_a_spike,
    job_growth,
    reservations_being_filled,
)
from tachograph.analysis.footprint import footprint_in
from tachograph.analysis.kills import Kill, job_kills
from tachograph.analysis.kills.usage import fullest_before
from tachograph.analysis.node import NodeModel
from tachograph.analysis.profile import heap
from tachograph.analysis.series import highest, increase
from tachograph.diagnosis.rules import Cause, FindingKind
from tachograph.diagnosis.verdict import Suggested
from tachograph.record.events import GpuShareExceeded
from tachograph.record.tables import Gpu, JobTotals, Process


def suggest(node: NodeModel, cause: Cause, findings: Collection[FindingKind]) -> Suggested:
    return Suggested(
        memory=_memory(node, cause, "memory_growth" in findings),
        cpus=_cpus(node),
        shm=_shm(node, cause),
        gpu_memory=gpu_memory(node, cause.kind),
    )


def gpu_memory(node: NodeModel, cause: str) -> int | None:
    """The share of one GPU to ask for. A job that was refused memory has not shown how much it needs."""
    peak = highest([node.peaks.gpu_memory, *(stop.used for stop in node.events(GpuShareExceeded))])
    if not peak or cause == "cuda_oom":
        return None
    bounds = [_rounded(max(thresholds.GPU_HEADROOM_RATIO * peak, peak + thresholds.GPU_CONTEXT_BYTES))]
    # Frameworks fill whatever share they get, so a margin on top of one that was enough would grow each run.
    bounds += [part.memory for part in gpus.grant(node).parts if part.memory and peak <= part.memory]
    if whole_card := highest(gpu.memory_total for gpu in node.last_sample.rows(Gpu).values()):
        bounds.append(max(peak, whole_card - thresholds.GPU_CONTEXT_BYTES))
    return min(bounds)


def _memory(node: NodeModel, cause: Cause, has_grown: bool) -> int | None:
    peak = max(node.sampled_peak, node.unsampled_peak) if node.sampled_peak else None
    kills = job_kills(node)
    if kills or cause.kind == "oom_kill":
        reached = highest([peak, *(kill.limit or kill.resident for kill in kills)])
        growth = job_growth(node)
        untouched = _yet_to_be_filled(node, growth) if has_grown and growth else 0
        is_leaking = has_grown and not untouched and not ended_by_a_spike(node)
        if not reached or is_leaking or (kills and open_ended_burst(node, kills[-1])):
            return None
        wanted = max(reached + untouched, _with_blocks_in_flight(node, kills[-1]) if kills else 0)
        copied = _with_every_page_copied(node, kills[-1]) if kills and copy_on_write(node) else 0
        return _rounded(
            max(thresholds.AFTER_KILL_RATIO * reached, thresholds.IN_FLIGHT_HEADROOM_RATIO * wanted, copied)
        )
    if peak is None:
        return None
    mapped = max(map(mapped_bytes, node.samples_alive[-thresholds.MAPPED_CODE_SAMPLES :]), default=0)
    code = min(mapped, thresholds.MAPPED_CODE_BYTES)
    ours = max([thresholds.RECORDER_BYTES, *(footprint_in(node, sample).total for sample in node.samples)])
    return _rounded(thresholds.MEMORY_HEADROOM_RATIO * peak + code + ours)


def _yet_to_be_filled(node: NodeModel, growth: Growth) -> int:
    return sum(entry.untouched for entry in reservations_being_filled(node, growth))


def _with_every_page_copied(node: NodeModel, kill: Kill) -> int:
    """What forked workers come to hold if they go on copying, until they share nothing."""
    return sum(row.resident for row in fullest_before(node, kill).rows(Process).values())


def _with_blocks_in_flight(node: NodeModel, kill: Kill) -> int:
    """What it would have held, had the blocks that it was filling at the kill been filled."""
    final = heap.at_kill(node, kill)
    return final.account.counted + sum(
        entry.untouched
        for entry in final.entries
        if entry.allocated_at and kill.time - entry.allocated_at < thresholds.IN_FLIGHT_SUGGESTION_SECONDS
        if entry.amount > thresholds.IN_FLIGHT_BYTES and not entry.arena
    )


def _cpus(node: NodeModel) -> float | None:
    if throttling := cpu_throttling(node):
        wanted = _whole_cores(throttling.cores_wanted)
        return max(math.floor(throttling.quota) + 1, min(wanted, node.metadata["cpus_available"] or wanted))
    uses: list[float] = []
    anchor = next(iter(node.samples_alive), None)
    for sample in node.samples_alive:
        if anchor and (seconds := sample.time - anchor.time) >= thresholds.CPU_STEP_SECONDS:
            if (used_ms := increase(anchor.row(JobTotals).cpu_ms, sample.row(JobTotals).cpu_ms)) is not None:
                uses.append(used_ms / 1000 / seconds)
            anchor = sample
    return max(1, _whole_cores(sorted(uses)[int(len(uses) * thresholds.CPU_QUANTILE)])) if uses else None


def _shm(node: NodeModel, cause: Cause) -> int | None:
    first = next((shm for _, shm in node.shm_readings if shm.total), None)
    if first is None or first.total is None:
        return None
    if cause.kind == "shm_full":
        return _rounded(max(thresholds.SHM_HEADROOM_RATIO * first.total, thresholds.SHM_AFTER_FULL_BYTES))
    used = increase(first.used, node.peaks.shm_used)
    return (
        _rounded(thresholds.SHM_HEADROOM_RATIO * used) if used and used > thresholds.SHM_USED_BYTES else None
    )


def _whole_cores(cores: float) -> int:
    return math.ceil(cores - thresholds.CPU_SLACK_CORES)


def _rounded(size: float) -> int:
    step = (
        thresholds.COARSE_ROUNDING_BYTES
        if size > thresholds.COARSE_ABOVE_BYTES
        else thresholds.ROUNDING_BYTES
    )
    return math.ceil(size / step) * step
