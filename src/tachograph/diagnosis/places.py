"""Words for ranks, lines and waits."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import groupby

from tachograph.analysis.node import NodeModel
from tachograph.analysis.time.lines import Time
from tachograph.analysis.time.mains import Main
from tachograph.diagnosis import wording
from tachograph.diagnosis.rules import WithSource
from tachograph.diagnosis.verdict import Facts, Place, place_of
from tachograph.record import stacks
from tachograph.record.frames import Frame, Stack, frame_to_name
from tachograph.record.stacks import Wait

_MAX_RANGES = 4
_WAITS = {
    stacks.LOCK: "on a lock",
    stacks.GIL: "for the GIL",
    stacks.PIPE_READ: "to read from a pipe",
    stacks.PIPE_WRITE: "to write to a full pipe",
    stacks.SOCKET: "on a socket",
    stacks.POLL: "for input",
    stacks.CHILD: "for a child",
    stacks.DISK: "for the disk",
    stacks.FILE_LOCK: "for a file lock",
    stacks.TIMER: "in a sleep",
    stacks.STOPPED: "stopped by a signal or a debugger",
}
# Their frames only show how it sleeps, and not what for.
_PLUMBING = "/threading.py", "/selectors.py", "/socket.py", "/ssl.py", "/connection.py", "/c10d_logger.py"


def ranks(numbers: Iterable[int]) -> str:
    """Such as "rank 3", or "ranks 0-2, 5"."""
    ordered = sorted(set(numbers))
    runs = [[it for _, it in run] for _, run in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0])]
    ranges = [f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs]
    shown = ", ".join(ranges[:_MAX_RANGES])
    rest = sum(map(len, runs[_MAX_RANGES:]))
    return (
        f"rank {shown}" if len(ordered) == 1 else f"ranks {shown}" + (f" and {rest:,} more" if rest else "")
    )


def at_line(text: str, line: Frame | None) -> str:
    """A row that ends with a place, above its line of source."""
    if line is None:
        return text
    row = f"{text} at {wording.place(line)}"
    return WithSource(f"{row}\n{line.source}") if line.source else row


def inside_fact(stack: Stack) -> Facts:
    """The library's frame that tells most of what the user's line was doing."""
    line = frame_to_name(stack)
    called = stack[: stack.index(line)] if line else ()
    frame = next((frame for frame in called if frame.file and not frame.file.endswith(_PLUMBING)), None)
    return {"inside": wording.place(frame)} if frame else {}


def place_of_time(time: Time) -> Place:
    return place_of(time.node.name, time.stack, time.process.rank, time.process.pid)


def place_in_process(node: NodeModel, pid: int, stack: Stack, time: float) -> Place:
    process = node.process_with_pid(pid, time)
    return place_of(node.name, stack, process.rank if process else None, pid)


def place_of_main(main: Main, stack: Stack = ()) -> Place:
    return place_of(main.node.name, stack, main.rank, main.process.pid)


def waiting(node: NodeModel, wait: Wait | None, time: float) -> str:
    """It completes "waited …"."""
    if wait is None or wait.kind not in _WAITS:
        return ""
    found = [node.process_with_pid(pid, time) for pid in wait.peers]
    peers = " and ".join(
        f"{it.name} (pid {pid})" if it else f"pid {pid}" for pid, it in zip(wait.peers[:2], found)
    )
    path = wait.on if wait.on and wait.on.startswith("/") else None
    if wait.kind == stacks.CHILD:
        return f"for its child {peers}" if peers else _WAITS[wait.kind]
    if wait.kind == stacks.FILE_LOCK:
        return f"for the lock on {path or 'a file'}" + (f", which {peers} held" if peers else "")
    if wait.kind == stacks.PIPE_WRITE:
        return _WAITS[wait.kind] + (f" that {peers} did not read" if peers else "")
    if peers:
        return f"to read from a pipe that {peers} could write to"
    return _WAITS[wait.kind] + (f", on {path}" if path else "")
