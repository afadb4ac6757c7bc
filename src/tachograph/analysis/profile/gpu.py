"""Profiles of a job's GPU memory, one for each GPU: at a moment, the peak, the failure and the end."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import Optional

from tachograph.analysis import thresholds
from tachograph.analysis.node import NodeModel
from tachograph.analysis.profile.model import Account, Profile, ProfileKind, largest_first
from tachograph.record.frames import Stack
from tachograph.record.gpu_heap import PoolState
from tachograph.record.heap import StackTotal
from tachograph.record.tables import GpuSite

Pids = Optional[Collection[int]]


def at(node: NodeModel, time: float, pids: Pids = None) -> list[Profile]:
    return of_snapshot(node, _only(node.recording.gpu_heap.at(time), pids))


def of_snapshot(node: NodeModel, pools: list[PoolState]) -> list[Profile]:
    return _by_gpu(node, [_now(node, pool) for pool in pools])


def at_peak(node: NodeModel, pids: Pids = None) -> list[Profile]:
    """Each process at the very allocation with which it held most. Of those that took turns, the largest."""
    pools = sorted(_only(node.recording.gpu_heap.last, pids), key=lambda pool: pool.row.peak)
    largest = {pool.row.gpu: pool for pool in pools}
    together = [it for it in pools if _was_alive(node, it, largest[it.row.gpu].row.peak_at_ms / 1000)]
    return _by_gpu(
        node, [_at_peak(node, pool) for pool in pools if pool in together or pool is largest[pool.row.gpu]]
    )


def at_end(node: NodeModel, pids: Pids = None) -> list[Profile]:
    """What the last processes held when they failed or died, or just before, since one that exits frees."""
    history = node.recording.gpu_heap
    pools = _only(history.last, pids)
    last = max((_last_seen(node, pool) for pool in pools), default=0) - thresholds.GPU_LAST_SECONDS
    profiles = []
    for pool in (it for it in pools if _last_seen(node, it) >= last):
        row, end = pool.row, _last_seen(node, pool)
        if died_of_it(node, pool):
            profiles.append(at_failure(node, pool))
            continue
        before = [it for it in history.at(end) if (it.row.pid, it.row.gpu) == (row.pid, row.gpu)]
        fullest = max([pool, *before], key=lambda it: it.row.allocated) if row.has_died else pool
        profiles.append(_now(node, fullest._replace(time=min(fullest.time, end))))
    return _by_gpu(node, profiles)


def died_of_it(node: NodeModel, pool: PoolState) -> bool:
    """Whether an allocation failed just before the process ended, in a job that did not succeed."""
    row = pool.row
    is_recent = _last_seen(node, pool) - row.failed_at_ms / 1000 <= thresholds.GPU_LAST_SECONDS
    return bool(row.failures and row.has_died and is_recent and node.status != 0)


def at_failure(node: NodeModel, pool: PoolState) -> Profile:
    """At the process's latest allocation that failed, which is not in it."""
    row = pool.row
    totals = row.allocated_at_failure, row.reserved_at_failure
    return _profile(node, pool, row.failed_at_ms / 1000, lambda site: site.at_failure, *totals)


def entries_of(amounts: Iterable[tuple[int, Stack, int]]) -> list[StackTotal]:
    """From a pid, a stack and its bytes. A line's several calls are sites of their own, and are joined."""
    joined: Counter[tuple[int, Stack]] = Counter()
    for pid, stack, size in amounts:
        joined[pid, stack] += size
    return largest_first(StackTotal(*key, None, False, size, size) for key, size in joined.items())


def _now(node: NodeModel, pool: PoolState) -> Profile:
    return _profile(node, pool, pool.time, lambda site: site.bytes, pool.row.allocated, pool.row.reserved)


def _at_peak(node: NodeModel, pool: PoolState) -> Profile:
    row = pool.row
    return _profile(node, pool, row.peak_at_ms / 1000, lambda it: it.at_peak, row.peak, row.reserved_at_peak)


def _profile(
    node: NodeModel,
    pool: PoolState,
    time: float,
    size: Callable[[GpuSite], int],
    allocated: int,
    reserved: int,
) -> Profile:
    entries = entries_of((pool.row.pid, site.stack, size(site.row)) for site in pool.sites)
    unlisted = max(0, allocated - sum(entry.amount for entry in entries))
    account = Account(reserved, unlisted, max(0, reserved - allocated), is_known=True)
    return Profile(node.name, entries, time, None, ProfileKind.GPU_MEMORY, pool.row.gpu, account)


def _by_gpu(node: NodeModel, profiles: list[Profile]) -> list[Profile]:
    joined = []
    for key in sorted({it.device for it in profiles if it.device is not None}):
        parts = [it for it in profiles if it.device == key]
        entries = largest_first(entry for it in parts for entry in it.entries)
        account = Account._make([*map(sum, zip(*(it.account[:3] for it in parts))), True])
        time = max(parts, key=lambda it: it.total).time
        joined.append(Profile(node.name, entries, time, None, ProfileKind.GPU_MEMORY, key, account))
    return joined


def _only(pools: list[PoolState], pids: Pids) -> list[PoolState]:
    return [pool for pool in pools if pids is None or pool.row.pid in pids]


def _last_seen(node: NodeModel, pool: PoolState) -> float:
    process = node.process_with_pid(pool.row.pid, pool.row.peak_at_ms / 1000)
    return min(pool.time, process.ended) if process and process.ended is not None else pool.time


def _was_alive(node: NodeModel, pool: PoolState, time: float) -> bool:
    process = node.process_with_pid(pool.row.pid, pool.row.peak_at_ms / 1000)
    return process is not None and process.started <= time <= _last_seen(node, pool)
