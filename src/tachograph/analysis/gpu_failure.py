"""The allocation on a GPU that failed: who held the card at that instant, and why there was no room."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

from tachograph.analysis import thresholds
from tachograph.analysis.episodes.gpu_growth import GpuGrowth, before_failure
from tachograph.analysis.node import NodeModel
from tachograph.analysis.output.gpu_figures import GpuFigures
from tachograph.analysis.profile import gpu
from tachograph.analysis.profile.model import LineTotal, Profile, lines_of
from tachograph.analysis.tensors import holding_of
from tachograph.record.frames import Stack
from tachograph.record.gpu_heap import PoolState, SiteState
from tachograph.record.tables import Gpu, GpuAllocator

Reason = Literal[
    "growth", "larger_batch", "fragmentation", "neighbour", "outside", "never_fitted", "new_work", "full"
]


class Card(NamedTuple):
    """How a GPU's memory divided, beside what the failing process's allocator had reserved."""

    total: int | None
    free: int | None
    outside: int | None  # in that process, or in all of the job's where NVML had to tell
    siblings: int  # reserved by the job's other processes
    others: int | None  # in processes that are not the job's
    undivided: int = 0  # `outside` and `others` together, where nothing tells them apart


@dataclass(frozen=True)
class GpuFailure:
    """One process's last failure, which the job's error tells of."""

    pid: int
    asked: int
    stack: Stack
    profile: Profile
    card: Card
    reason: Reason
    amount: int  # the bytes that the reason accounts for
    culprits: list[LineTotal]
    growth: GpuGrowth | None
    usual: int | None  # the most that the failing stack had held in an earlier pass


def failure_told_by(node: NodeModel, said: GpuFigures, pid: int | None) -> GpuFailure | None:
    """A job may have recovered from others, so the figures must be those of its error."""
    pools = [pool for pool in node.recording.gpu_heap.last if pool.row.failures and _agrees(pool, said)]
    if not pools:
        return None
    latest = max(pool.row.failed_at_ms for pool in pools) - 1000 * thresholds.GPU_LAST_SECONDS
    pool = min(pools, key=lambda it: (it.row.pid != pid, it.row.failed_at_ms < latest, it.row.failed_at_ms))
    row, profile, card = pool.row, gpu.at_failure(node, pool), _card(node, pool, said)
    failed = next((site for site in pool.sites if site.key == row.failed_site), None)
    growth, excess = before_failure(node, pool), _excess(pool)
    reason, amount = _reason(pool, failed, card, said.tried or 0, growth, sum(line.amount for line in excess))
    wanted = lines_of(gpu.entries_of((row.pid, site.stack, _wanted(pool, site)) for site in pool.sites))
    by_reason = {"growth": growth.lines if growth else [], "larger_batch": excess}
    culprits = [] if reason in ("fragmentation", "neighbour", "outside") else by_reason.get(reason, wanted)
    return GpuFailure(
        pid=row.pid,
        asked=row.asked,
        stack=failed.stack if failed else (),
        profile=profile,
        card=card,
        reason=reason,
        amount=amount,
        culprits=[it for it in culprits if it.amount >= thresholds.GPU_CULPRIT_SHARE * culprits[0].amount],
        growth=growth if reason == "growth" or (growth and not growth.passes) else None,
        usual=failed.row.earlier_most if failed and _has_run_before(failed) else None,
    )


def _agrees(pool: PoolState, said: GpuFigures) -> bool:
    def is_near(told: int | None, recorded: int) -> bool:
        margin = thresholds.GPU_ROUNDING_BYTES + thresholds.GPU_PRINTED_SHARE * recorded
        return told is None or abs(told - recorded) <= margin

    row = pool.row
    return (
        bool(said.tried)
        and is_near(said.tried, row.asked)
        and is_near(said.allocated, row.allocated_at_failure)
    )


def _card(node: NodeModel, pool: PoolState, said: GpuFigures) -> Card:
    """The error's figures are of that instant. NVML's are older, so only what changes slowly is taken."""
    row, time = pool.row, pool.row.failed_at_ms / 1000
    before = node.recording.gpu_heap.at(time)
    siblings = sum(it.row.reserved for it in before if it.row.gpu == row.gpu and it.row.pid != row.pid)
    readings = [
        (it.row(Gpu, row.gpu), it.row(GpuAllocator, row.gpu).reserved)
        for it in node.between(time - thresholds.LAST_MOMENTS_SECONDS, time)
    ]
    last = readings[-1][0] if readings else Gpu()
    # The two are read a moment apart, so the middle one of several differences is the surest.
    beyond = sorted(it.job_memory - reserved for it, reserved in readings if it.job_memory and reserved)
    outside = max(0, beyond[len(beyond) // 2]) if beyond else None
    if said.process is not None and (outside is None or not siblings):
        outside = max(0, said.process - row.reserved_at_failure)
    if said.total is None or said.free is None:
        is_known = last.memory_used is not None and last.job_memory is not None
        others = max(0, (last.memory_used or 0) - (last.job_memory or 0)) if is_known else None
        return Card(last.memory_total, None, outside, siblings, others)
    rest = max(0, said.total - said.free - row.reserved_at_failure - siblings)
    if outside is None:
        return Card(said.total, said.free, None, siblings, None, rest)
    return Card(said.total, said.free, min(outside, rest), siblings, max(0, rest - outside))


def _wanted(pool: PoolState, site: SiteState) -> int:
    return site.row.at_failure + (pool.row.asked if site.key == pool.row.failed_site else 0)


def _has_run_before(site: SiteState) -> bool:
    """Whether it has come back to the same level in several passes."""
    return site.row.passes - site.row.rises >= thresholds.GPU_USUAL_PASSES


def _excess(pool: PoolState) -> list[LineTotal]:
    """What lines that had run before wanted beyond the most that they had ever held."""
    amounts = (
        (pool.row.pid, site.stack, _wanted(pool, site) - site.row.earlier_most)
        for site in pool.sites
        if _has_run_before(site) and site.row.rises < thresholds.GPU_GROWTH_PASSES
    )
    return lines_of(gpu.entries_of(it for it in amounts if it[2] > 0))


def _reason(
    pool: PoolState, failed: SiteState | None, card: Card, tried: int, growth: GpuGrowth | None, excess: int
) -> tuple[Reason, int]:
    """Of the things without which the allocation would have fitted, the largest."""
    row, holding = pool.row, holding_of(failed.stack) if failed else None
    lacking = tried - (card.free or 0)  # not positive under a cap, which no neighbour is to blame for
    cached, size = row.reserved_at_failure - row.allocated_at_failure, card.total or row.reserved_at_failure
    candidates: dict[Reason, int] = {"growth": growth.amount} if growth else {}
    if excess >= thresholds.GPU_EXCESS_SHARE * (row.allocated_at_failure + row.asked):
        candidates["larger_batch"] = excess
    is_much = cached >= thresholds.GPU_FRAGMENTED_SHARE * row.reserved_at_failure
    if is_much and cached >= (lacking if lacking > 0 else row.asked) and holding != "weights":
        candidates["fragmentation"] = cached
    if card.others and lacking > 0 and card.others >= max(lacking, (1 - thresholds.GPU_FULL_SHARE) * size):
        candidates["neighbour"] = card.others
    foreign = (card.outside or 0) + card.siblings + card.undivided
    if lacking > 0 and foreign >= max(lacking, thresholds.GPU_OUTSIDE_SHARE * size):
        candidates["outside"] = foreign
    if candidates:
        return max(candidates.items(), key=lambda pair: pair[1])
    if row.level_passes < thresholds.GPU_USUAL_PASSES:
        return "never_fitted" if holding or _has_a_model(pool) else "full", 0
    return "full" if failed is None or _has_run_before(failed) else "new_work", 0


def _has_a_model(pool: PoolState) -> bool:
    return any(site.row.at_failure and holding_of(site.stack) == "weights" for site in pool.sites)
