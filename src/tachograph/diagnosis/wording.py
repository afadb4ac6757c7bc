"""Phrases that several rules and views share. They are made from numbers, and nothing reads them back."""

from __future__ import annotations

import signal

from tachograph.analysis import thresholds
from tachograph.analysis.kills import Kill
from tachograph.analysis.kills.usage import fullest_before
from tachograph.analysis.node import NodeModel
from tachograph.common.units import format_duration, format_size
from tachograph.record.events import GpuFound, SignalReceived
from tachograph.record.frames import NOTEBOOK_CELL, Frame
from tachograph.record.tables import Cgroup, Host

READ_THE_LOG = "Read its output with `tacho logs`."
SAVE_SOONER = (
    "A scheduler sends SIGKILL to a job that outlasts its SIGTERM. Save and exit sooner, or ask for a "
    "longer grace period."
)
SAVE_OFTEN = "Save checkpoints often, and resume from the last one."
MONITOR_REMEDIES = {
    "Ray": "Ask for more memory, or run fewer tasks at once by giving each a larger `num_cpus` or `memory`.",
    "Dask": "Give each worker a larger `memory_limit`, with fewer workers if need be, or use smaller chunks.",
}


def place(frame: Frame | None, library: str | None = None, is_brief: bool = False) -> str:
    """A line of code, or where there is none, the library."""
    if frame is None:
        return library or "native code"
    if cell := NOTEBOOK_CELL.search(frame.file):
        which = f" (first run as In [{cell[1]}])" if cell[1] else ""
        return f"line {frame.line} of a notebook cell{which} in {frame.function}"
    if frame.file == "<dynamic-code>":
        return f"line {frame.line} in {frame.function} (pickled without its file's name)"
    return f"{frame.file.rpartition('/')[2] if is_brief else frame.file}:{frame.line} in {frame.function}"


def gpu(node: NodeModel, key: int) -> str:
    found = next((event for event in node.events(GpuFound) if event.id == key), None)
    if found is None or not (found.name or found.uuid):
        return f"GPU {key}"
    number = key if found.parent is None else found.parent
    return f"GPU {number} ({', '.join(filter(None, (found.name, found.uuid)))})"


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def signal_received(node: NodeModel, event: SignalReceived) -> str:
    origin = " from the terminal" if event.from_terminal else ""
    if event.sender_pid:
        origin = " from " + ", ".join(filter(None, (f"pid {event.sender_pid}", event.sender_name)))
    before = format_duration(max(0, node.end - event.time))
    return f"{signal_name(event.number)} came{origin}, {before} before the end."


def on_saving(node: NodeModel) -> str:
    """Advice on checkpoints, for a job that was told to end. One that exits by itself has heeded that."""
    if node.status == 0:
        return "If it saved a checkpoint as it left, resume from that."
    if node.status == -signal.SIGTERM:
        return "Save a checkpoint on SIGTERM, and resume from it."
    return SAVE_OFTEN if node.status is None or node.status < 0 else "Resume from its last checkpoint."


def platform_exit(node: NodeModel) -> str | None:
    """The platform's word on an end that the recorder did not see."""
    if ended := node.platform_exit:
        return f"It ended along with the recorder. {ended.by} gives its exit code as {ended.status}."
    return None


def killer(kill: Kill) -> str:
    return f"{kill.monitor}'s memory monitor" if kill.monitor else "The kernel"


def victim(kill: Kill) -> str:
    if kill.process is None and kill.flagged_by:
        return "The record does not show which process the kernel chose."
    if kill.process is None:
        return "a process that ended too soon to be sampled"
    holding = "holding" if kill.is_logged else "last seen holding"
    return kill.process.label + (f", {holding} {format_size(kill.resident)}" if kill.resident else "")


def kill_source(kill: Kill) -> str:
    """Which evidence tells of a kill."""
    if kill.is_logged:
        return "The kernel log names the victim."
    if kill.monitor:
        return f"{kill.monitor} names the victim in the job's output."
    if kill.flagged_by:
        guess = " The victim is inferred: it was the largest at the last sample." if kill.resident else ""
        return f"{kill.flagged_by} reports an OOM kill in the container.{guess}"
    return "The cgroup's count of OOM kills rose" + (" as this process ended." if kill.process else ".")


def kill_limit(node: NodeModel, kill: Kill) -> str:
    """Which limit a kill was for."""
    sample = fullest_before(node, kill)
    cgroup, host = sample.row(Cgroup), sample.row(Host)
    if kill.scope == "host":
        total = format_size(host.memory_total) if host.memory_total else "memory"
        under = (
            f", under the container's limit of {format_size(cgroup.memory_max)}" if cgroup.memory_max else ""
        )
        return f"The host's whole {total} ran out{under}."
    if kill.scope is None or kill.limit is None:
        visible = f" The container's is {format_size(cgroup.memory_max)}." if cgroup.memory_max else ""
        return f"The record does not show which limit was hit.{visible}"
    asked = node.metadata["limits_set"]["memory"]
    is_ours = asked and abs(asked - kill.limit) < thresholds.SAME_LIMIT_BYTES
    whose = "set by --memory" if is_ours else "the container's"
    free = (
        "" if host.memory_available is None else f" The host had {format_size(host.memory_available)} free."
    )
    return f"{format_size(kill.limit)} ({whose}).{free}"
