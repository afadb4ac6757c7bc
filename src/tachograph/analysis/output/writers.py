"""Which process an error came from, and which rank left first. The output seldom says so outright."""

from __future__ import annotations

import re
import signal
from typing import NamedTuple

from tachograph.analysis.node import NodeModel
from tachograph.analysis.output import earlier, recovery, reports
from tachograph.analysis.output.final_error import final_error
from tachograph.analysis.output.messages import ErrorMessage
from tachograph.analysis.run import RunModel
from tachograph.record.run import ProcessInfo

_RAYS_WORKER = re.compile(r"ray::\S+ \(pid=(\d{1,9})")


class Identity(NamedTuple):
    """What is known of one process."""

    rank: int | None = None
    pid: int | None = None
    status: int | None = None


def writer_of(node: NodeModel, run: RunModel, message: ErrorMessage) -> Identity:
    """By its labels, by the envelope that it came in, or as the only process that it can have been."""
    rank = pid = None
    for each in reversed(message.outwards):
        in_ray = _RAYS_WORKER.search(each.headline)
        pid = int(in_ray[1]) if in_ray else each.writer.pid or pid
        told = [it.rank for it in reports.exits_in(each)] if each.is_envelope and each is not message else []
        ranks = rank, _rank(node, run, each.writer.rank, each.writer.local_rank), *told
        rank = next((it for it in ranks if it is not None), None)
    alive = _main_processes(node, message.time)
    if pid is not None:  # Ray also prints for workers on other machines
        process = node.process_with_pid(pid, message.time)
        return Identity(rank, pid if process else None)
    if rank is None and (found := _unlabelled(node, run, message, alive)):
        rank, pid = found.rank, found.pid
    elif rank is not None:
        pid = next((process.pid for process in alive if process.rank == rank), None)
    return Identity(rank, None if _is_from_a_helper(message) else pid)


def first_to_leave(node: NodeModel, run: RunModel) -> Identity | None:
    """The rank whose end the others only noticed, where no error is a rank's own."""
    error = final_error(node)
    if error.first is None or error.is_explained:
        return None
    return _left(node, run, error.first.time, is_named_first=True)


def rank_reported(node: NodeModel, run: RunModel, process: ProcessInfo | None) -> int | None:
    """The rank that a launcher gives a process that died. One that started as no rank may become one."""
    for it in final_error(node).exits:
        is_its = it.status and it.status < 0 and (process is None or it.pid in (None, process.pid))
        if is_its and (rank := _rank(node, run, it.rank, it.local_rank)) is not None:
            return rank
    return None


def _unlabelled(
    node: NodeModel, run: RunModel, message: ErrorMessage, alive: list[ProcessInfo]
) -> Identity | None:
    error, outermost = final_error(node), message.outwards[-1]
    if earlier.is_own(message) and error.message and error.message not in message.outwards:
        return _left(node, run, message.time, is_named_first=outermost.is_uncaught)
    if not earlier.is_own(message) and error.exits:
        named = error.exits[0]
        return Identity(_rank(node, run, named.rank, named.local_rank))
    if len(alive) == 1 and message.frames and not outermost.has_ended_a_worker:
        return Identity(alive[0].rank, alive[0].pid)
    return None


def _left(node: NodeModel, run: RunModel, time: float, is_named_first: bool) -> Identity | None:
    """The one rank that neither lost touch with another nor was ended by the launcher."""
    error = final_error(node)
    lost = [it for it in error.roots if reports.is_about_a_lost_peer(it)]
    waiting = {_rank(node, run, it.writer.rank, it.writer.local_rank) for it in lost}
    ranks = [
        process
        for process in _main_processes(node, time)
        if process.rank is not None and process.rank not in waiting and process.status != -signal.SIGTERM
    ]
    named = [
        Identity(rank, it.pid or next((each.pid for each in ranks if each.rank == rank), None), it.status)
        for it in error.exits
        if (rank := _rank(node, run, it.rank, it.local_rank)) is not None and rank not in waiting
        # A launcher blames whichever it sees end first, and that may be one that had only lost touch.
        if not lost or (it.status != -signal.SIGABRT and (None not in waiting or error.is_explained))
    ]
    finished = [process for process in ranks if process.status == 0]
    if named and (is_named_first or not lost):
        return named[0]
    # With other nodes, the rank that left may be on one of those.
    by_elimination = ranks if error.is_explained and None not in waiting else []
    for found in (finished if lost and len(run.nodes) == 1 else [], by_elimination):
        if len(found) == 1:
            return Identity(found[0].rank, found[0].pid, found[0].status)
    return named[0] if named and None not in waiting else None


def _main_processes(node: NodeModel, time: float) -> list[ProcessInfo]:
    """Those alive then, without loaders, shells and the processes that only inherit a rank."""
    alive = recovery.workers_alive(node, time)
    alive += [node.top] if node.top and node.top not in alive and not node.is_a_script else []
    return [
        process
        for process in alive
        for parent in [None if process.parent is None else node.processes.get(process.parent)]
        if not recovery.is_a_loader(process)
        if process.rank is None or parent is None or parent.rank != process.rank or parent is node.top
    ]


def _rank(node: NodeModel, run: RunModel, rank: int | None, local_rank: int | None) -> int | None:
    if rank is not None or local_rank is None:
        return rank
    ranks = sorted({it.rank for it in node.processes.values() if it.rank is not None})
    if not ranks:
        return local_rank if len(run.nodes) == 1 else None
    return ranks[local_rank] if local_rank < len(ranks) else None


def _is_from_a_helper(message: ErrorMessage) -> bool:
    """Whether it was raised in a pool's or a loader's worker, and only printed by the parent."""
    functions = [frame.function for it in message.outwards for frame in it.frames[:1]]
    return any(name in ("worker", "_process_worker", "_worker_loop") for name in functions)
