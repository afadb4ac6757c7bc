"""Workers that a framework's own memory monitor killed, before the kernel had to. Its messages name them."""

from __future__ import annotations

import re
import signal
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tachograph.analysis import thresholds
from tachograph.analysis.kills.model import Kill
from tachograph.analysis.node import NodeModel
from tachograph.analysis.output.final_error import final_error
from tachograph.analysis.output.messages import Quote, quoted
from tachograph.record.run import ProcessInfo
from tachograph.record.tables import Process

_NAMES_A_VICTIM = {
    # It also lists the workers that it spared. Older releases name the victim alone, in the second form.
    "Ray": r"(?:Selected to kill: .{0,500}?\bpid=|\bpid=(?=\d+, memory used=))(\d{1,9}),",
    "Dask": r"Worker \S{1,200} \(pid=(\d{1,9})\) exceeded \d+% memory budget",
}
_KEYWORDS = b"Selected to kill", b"memory used=", b"% memory budget"  # one is in each of those
_RAYS_ERROR = r"killed due to the node running low on memory|killed due to memory pressure \(OOM\)"
_DASKS_ERROR = r"KilledWorker: .*The last worker that attempt\w* to run the task was (\S+)\."
_UNNAMED = 0  # the pid of no process


class _Report(NamedTuple):
    """A monitor's message that it has killed a process."""

    time: float
    monitor: str
    pid: int
    message: Quote


def kills(node: NodeModel) -> list[Kill]:
    """The reported kills of the job's own processes, seen to end by then. A job may print an old log."""
    ended = {
        process.id
        for process in node.processes.values()
        if process.ended is not None and process.status in (None, -signal.SIGKILL, -signal.SIGTERM)
        if process is not node.top
    }
    found: dict[int, Kill] = {}
    for report in _reports(node) if ended else ():
        process = node.process_with_pid(report.pid, report.time)
        if (
            process
            and process.id in ended
            and not process.seen_after(report.time + thresholds.MONITOR_DYING_SECONDS)
        ):
            found.setdefault(process.id, _of(node, process, Kill(report.time, True, monitor=report.monitor)))
    return list(found.values())


def kill_in_final_error(node: NodeModel) -> Kill | None:
    """The kill that the job's final error tells of. Of several workers killed at once, the largest."""
    reports = _of_rays_error(node) or _of_dasks_error(node)
    kills = []
    for time, monitor, pid, said in reports:
        unnamed, process = Kill(time, True, monitor=monitor, message=said), node.process_with_pid(pid, time)
        kills.append(_of(node, process, unnamed) if process else unnamed)
    return max(kills, key=lambda kill: (kill.final_size, kill.process is not None), default=None)


def _of_rays_error(node: NodeModel) -> list[_Report]:
    error = final_error(node)
    said = error.quote(_RAYS_ERROR)
    if said is None or error.message is None:
        return []
    pids = map(int, re.findall(_NAMES_A_VICTIM["Ray"], "\n".join(message.text for message in error.roots)))
    return [_Report(error.message.time, "Ray", pid, said) for pid in list(pids) or [_UNNAMED]]


def _of_dasks_error(node: NodeModel) -> list[_Report]:
    """The nanny's report on the worker that the final error names, which it does only by address."""
    final = final_error(node).message
    worker = re.search(_DASKS_ERROR, final.text) if final else None
    return [report for report in _reports(node) if f" {worker[1]} " in report.message][-1:] if worker else []


def _reports(node: NodeModel) -> Iterator[_Report]:
    """Every report in the output. One that spans two chunks may come twice."""
    if not node.recording.folder.is_dir():
        return
    earlier = {1: b"", 2: b""}
    for chunk in node.recording.output().read(only_with=_KEYWORDS):
        data = earlier[chunk.stream] + chunk.data
        earlier[chunk.stream] = data[-thresholds.MAX_MONITOR_MESSAGE_BYTES :].rpartition(b"\n")[2]
        if any(word in data for word in _KEYWORDS):
            for monitor, pattern in _NAMES_A_VICTIM.items():
                for found in re.finditer(pattern, data.decode(errors="replace")):
                    yield _Report(chunk.time, monitor, int(found[1]), quoted(found[0]))


def _of(node: NodeModel, process: ProcessInfo, kill: Kill) -> Kill:
    time, interval = min(kill.time, process.ended or kill.time), node.interval
    sizes = (
        sample.row(Process, process.id).resident
        for sample in node.between(time - thresholds.BEFORE_KILL_SECONDS - interval, time)
        if time - sample.time
        <= thresholds.MONITOR_DYING_SECONDS + interval  # a long run is read only in outline
    )
    return replace(kill, time=time, process=process, resident=max(sizes, default=0))
