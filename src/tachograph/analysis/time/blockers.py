"""The threads and processes that matter when a main thread gets nowhere."""

from __future__ import annotations

from typing import NamedTuple

from tachograph.analysis import thresholds
from tachograph.analysis.time.activity import Activity, activity_of
from tachograph.analysis.time.mains import ancestors
from tachograph.analysis.time.whereabouts import Whereabouts
from tachograph.record import stacks
from tachograph.record.frames import own_frame
from tachograph.record.run import ProcessInfo
from tachograph.record.stacks import Position

_WAITS_FOR_OTHERS = Activity.DELEGATING, Activity.DATA


class Blocker(NamedTuple):
    """A thread that the main one may be waiting for."""

    process: ProcessInfo
    position: Position
    is_peer: bool  # at the other end of what a thread before it waits on
    blocks_exit: bool = False


def blockers(where: Whereabouts) -> list[Blocker]:
    """Those at the other ends of its waits, and then its threads and children that sit in the user's code."""
    node, own = where.main.node, where.main.process
    positions = [it for it in node.recording.stacks.at(where.time) if it.thread.process in node.processes]
    by_pid = {node.processes[it.thread.process].pid: it for it in positions if it.thread.is_main}
    found: dict[stacks.Thread, Blocker] = {}

    def add_peers(wait: stacks.Wait | None) -> None:
        for pid in wait.peers if wait else ():
            if (peer := by_pid.get(pid)) and peer.thread not in found and pid != own.pid:
                found[peer.thread] = Blocker(node.processes[peer.thread.process], peer, is_peer=True)
                add_peers(peer.wait if not _is_idle(peer) else None)

    if where.activity not in _WAITS_FOR_OTHERS or (where.wait and where.wait.kind == stacks.CHILD):
        add_peers(where.wait)
    is_exiting = is_at_exit(where)
    for it in sorted(positions, key=_is_idle):
        is_its_thread = it.thread.process == own.id and not it.thread.is_main
        is_its_child = own.id in ancestors(node, it.thread.process)
        is_still = where.time - it.since >= thresholds.BLOCKED_SECONDS
        matters = _runs_own_code(it) or _is_blocked_on_a_pipe(it)
        if (is_its_thread or is_its_child) and is_still and matters and it.thread not in found:
            process = node.processes[it.thread.process]
            found[it.thread] = Blocker(process, it, is_peer=False, blocks_exit=is_exiting and is_its_thread)
    return list(found.values())


def at_fault(where: Whereabouts, found: list[Blocker]) -> Blocker | None:
    """The one to blame in place of a main thread that is only waiting for its threads or its workers."""
    waits_for_them = where.activity in _WAITS_FOR_OTHERS or is_at_exit(where)
    stuck = (
        it for it in found if _runs_own_code(it.position) and (it.blocks_exit or not _is_idle(it.position))
    )
    return next(stuck, None) if waits_for_them else None


def is_at_exit(where: Whereabouts) -> bool:
    """Whether the program has ended, and Python is waiting for threads that are not daemons."""
    return bool(where.stack) and (where.stack[-1].function, where.stack[-1].own) == ("_shutdown", False)


def _runs_own_code(position: Position) -> bool:
    """A forked worker's stack begins with its parent's, so only what follows its start counts."""
    stack = position.stack
    start = next((at for at, frame in enumerate(stack) if frame.function == "_bootstrap"), len(stack))
    return own_frame(stack[:start]) is not None


def _is_idle(position: Position) -> bool:
    """Whether it waits for work, or for the time of its next round."""
    wait = position.wait
    has_timer = wait is not None and (wait.kind == stacks.TIMER or bool(wait.has_timeout))
    return has_timer or (activity_of(position.stack) is Activity.DELEGATING and _takes_work(position))


def _takes_work(position: Position) -> bool:
    return any(frame.function == "get" and not frame.own for frame in position.stack)


def _is_blocked_on_a_pipe(position: Position) -> bool:
    return position.wait is not None and position.wait.kind == stacks.PIPE_WRITE
