"""What to ask for next time. Where the run does not show the need, nothing is suggested."""

from __future__ import annotations

import math

from tachograph.common.units import GIB, MIB
from tachograph.diagnosis import gpus, heap
from tachograph.diagnosis.evidence import Evidence
from tachograph.diagnosis.findings.cpu_throttled import throttling
from tachograph.diagnosis.findings.memory_growth import ended_by_a_spike
from tachograph.diagnosis.kills import Kill, oom_kills
from tachograph.diagnosis.verdict import Cause, Finding, Suggested
from tachograph.record.tables import Gpu, JobTotals, Process


def suggest(evidence: Evidence, cause: Cause, findings: list[Finding]) -> Suggested:
    is_growing = any(finding.kind == "memory_growth" for finding in findings) and not ended_by_a_spike(
        evidence
    )
    return Suggested(
        memory=_memory(evidence, cause, is_growing),
        cpus=_cpus(evidence),
        shm=_shm(evidence, cause),
        gpu_memory=gpu_memory(evidence, cause.kind),
    )


def gpu_memory(evidence: Evidence, cause: str) -> int | None:
    """A job that was refused memory has not shown how much it needs."""
    at_a_stop = (stop["used"] for stop in evidence.events("gpu_share_exceeded"))
    peak = max([evidence.peaks.gpu_memory or 0, *at_a_stop])
    if not peak or cause == "cuda_oom":
        return None
    need = _rounded(max(1.15 * peak, peak + GIB))  # what a share keeps back from the framework
    # Frameworks fill whatever share they get, so a margin on top of one that was enough would grow each run.
    enough = [part.memory for part in gpus.grant(evidence).parts if part.memory and peak <= part.memory]
    whole_card = max((gpu.memory_total or 0 for gpu in evidence.last_sample.rows(Gpu).values()), default=0)
    return min([need, *enough, *([max(peak, whole_card - GIB)] if whole_card else [])])


def _memory(evidence: Evidence, cause: Cause, is_growing: bool) -> int | None:
    peak = (evidence.peaks.job_memory and max(evidence.peaks.job_memory, evidence.unsampled_peak)) or 0
    kills = [kill for kill in oom_kills(evidence) if kill.is_job]
    if kills or cause.kind == "oom_kill":
        reached = max([peak, *(kill.limit or kill.resident or 0 for kill in kills)])
        wanted = _with_blocks_in_flight(evidence, kills[-1]) if kills else 0
        return _rounded(max(1.5 * reached, 1.15 * wanted)) if reached and not is_growing else None
    # Code must stay in memory too, or the job thrashes. A mapped dataset need not.
    mapped = (
        row.rss_file or 0 for sample in evidence.samples_alive[-50:] for row in sample.rows(Process).values()
    )
    return _rounded(1.25 * peak + min(max(mapped, default=0), GIB) + 32 * MIB) if peak else None


def _with_blocks_in_flight(evidence: Evidence, kill: Kill) -> int:
    """What it would have held, had the blocks that it was filling at the kill been filled."""
    held = heap.held_at_kill(evidence, kill)
    recent = (each for each in held.holdings if each.allocated_at and kill.time - each.allocated_at < 60)
    return held.memory + sum(
        each.bytes - each.size for each in recent if each.size > 16 * MIB and not each.arena
    )


def _cpus(evidence: Evidence) -> float | None:
    if held := throttling(evidence):
        wanted = math.ceil(held.cores_wanted - 0.1)
        return max(math.floor(held.quota) + 1, min(wanted, evidence.metadata["cpus_available"] or wanted))
    uses: list[float] = []
    anchor = next(iter(evidence.samples_alive), None)
    for sample in evidence.samples_alive:
        if anchor and (seconds := sample.time - anchor.time) >= 1:
            uses.append(
                ((sample.row(JobTotals).cpu_ms or 0) - (anchor.row(JobTotals).cpu_ms or 0)) / 1000 / seconds
            )
            anchor = sample
    return max(1, math.ceil(sorted(uses)[len(uses) * 9 // 10] - 0.1)) if uses else None


def _shm(evidence: Evidence, cause: Cause) -> int | None:
    first = next((shm for _, shm in evidence.shm_readings if shm.total), None)
    if first is None:
        return None
    if cause.kind == "shm_full":
        return _rounded(max(2 * (first.total or 0), GIB))
    used = (evidence.peaks.shm_used or 0) - (first.used or 0)
    return _rounded(2 * used) if used > MIB else None  # twice, since it fills and empties between samples


def _rounded(size: float) -> int:
    step = GIB if size > 2 * GIB else 64 * MIB
    return math.ceil(size / step) * step
