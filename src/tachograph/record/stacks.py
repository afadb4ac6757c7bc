"""Where the job's threads were, over time (docs/stacks.md). Times are seconds, as everywhere in a record."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from tachograph.record.frames import Frame, Stack
from tachograph.record.slice_file import Row

# A thread's state. Their places are their codes in the record.
RAN, WAITED_FOR_CORE, SLEPT = STATES = ("ran", "waited_for_core", "slept")
# Two more codes, for samples alone: it has not woken since the last sample, and it has ended.
STILL_ASLEEP, ENDED = 3, 4

# What a sleeping thread waits for.
LOCK, GIL, PIPE_READ, PIPE_WRITE, SOCKET, POLL = "lock", "gil", "pipe_read", "pipe_write", "socket", "poll"
CHILD, DISK, FILE_LOCK, TIMER, STOPPED, OTHER = "child", "disk", "file_lock", "timer", "stopped", "other"


class Thread(NamedTuple):
    """A thread that runs Python."""

    process: int  # the id of its process, as in the events
    tid: int
    name: str | None
    is_main: bool


class Wait(NamedTuple):
    """What a sleeping thread waits for."""

    kind: str
    on: str | None = None  # a lock's address, a path, or "pipe:[inode]"
    peers: tuple[int, ...] = ()  # the pids at a pipe's other end, of a file lock's holders, or of the child
    has_timeout: bool | None = None


class Spent(NamedTuple):
    """The time that a thread spent at one stack, in one state."""

    thread: Thread
    stack: Stack  # empty while it ran no Python code
    state: str
    wait: Wait | None  # only for one that slept, and where the kernel told
    seconds: float


class CpuTime(NamedTuple):
    """The scheduler's account of all of a process's threads, native ones included."""

    ran: float
    waited: float  # for a core
    threads: int  # the most that ran between two readings


class Slice(NamedTuple):
    """A stretch of time. The seconds of a thread that was there throughout add up to its length."""

    start: float
    end: float
    spent: list[Spent]
    cpu: dict[int, CpuTime]  # by the process's id


class Tally(NamedTuple):
    """A stretch of time, with its seconds added up under the caller's own labels."""

    start: float
    end: float
    seconds: dict[Any, float]
    cpu: dict[int, CpuTime]


class StackSample(NamedTuple):
    """One look at one thread."""

    thread: Thread
    stack: Stack
    state: str
    wait: Wait | None
    time: float
    seconds: float  # that it stands for


class Position(NamedTuple):
    """Where a thread was last seen."""

    thread: Thread
    stack: Stack
    state: str
    wait: Wait | None
    time: float
    since: float  # every sample from then on had this stack
    asleep_since: float | None  # it has not run at all from then on


class Loop(NamedTuple):
    """The narrowest part of the code that a thread has kept to. A poll or a spin has few lines and stacks."""

    callers: Stack  # the frames outside it, which never moved
    lines: tuple[Frame, ...]  # the lines of the one function, in order
    stacks: int  # how many different stacks were seen lately
    since: float  # it has been seen nowhere else from then on


class Tables(NamedTuple):
    """A slice as it is stored. Threads, stacks and waits are offsets in the file of names."""

    spent: list[Row]  # thread, stack, wait, state, ms; a sample also has its ms since the slice's start
    cpu: list[Row]  # process, ms that it ran, ms that it waited, threads
    positions: list[Row]  # thread, and the fields that `follow` keeps


def follow(positions: dict[int, Row], start: int, samples: Iterable[Row]) -> None:
    """Updates each thread's (stack, wait, state, time, since, time it was last known to have run)."""
    for thread, stack, wait, state, _, offset in samples:
        if state == ENDED:
            positions.pop(thread, None)
            continue
        time, last = start + offset, positions.get(thread)
        since = last[4] if last and last[0] == stack else time
        positions[thread] = (
            stack,
            wait,
            state,
            time,
            since,
            last[5] if last and state == STILL_ASLEEP else time,
        )
