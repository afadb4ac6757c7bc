"""Workers that a framework's own memory monitor killed, before the kernel had to. Its messages name them."""

from __future__ import annotations

import re
import signal
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tachograph.diagnosis.evidence import Evidence
from tachograph.diagnosis.kills.kill import Kill
from tachograph.diagnosis.last_words import last_words, shortened
from tachograph.record.run import ProcessInfo
from tachograph.record.tables import Process

_NAMING = {
    # It also lists the workers that it spared. Older releases name the victim alone, in the second form.
    "Ray": r"(?:Selected to kill: .{0,500}?\bpid=|\bpid=(?=\d+, memory used=))(\d{1,9}),",
    "Dask": r"Worker \S{1,200} \(pid=(\d{1,9})\) exceeded \d+% memory budget",
}
_RAYS_ERROR = r"killed due to the node running low on memory|killed due to memory pressure \(OOM\)"
_DASKS_ERROR = r"KilledWorker: .*The last worker that attempt\w* to run the task was (\S+)\."
_LONGEST_NAMING = 600
_DYING_SECONDS = 10
_UNNAMED = 0  # the pid of no process


class _Naming(NamedTuple):
    time: float
    monitor: str
    pid: int
    said: str


def kills(evidence: Evidence) -> list[Kill]:
    """Only of the job's own processes, seen to end by then: a job may print any text, such as an old log."""
    ended = {
        process.id
        for process in evidence.processes.values()
        if process.ended is not None and process.status in (None, -signal.SIGKILL, -signal.SIGTERM)
        if process is not evidence.top
    }
    found: dict[int, Kill] = {}
    for naming in _namings(evidence) if ended else ():
        process = evidence.process_with_pid(naming.pid, naming.time)
        if process and process.id in ended and (process.last_seen or 0) <= naming.time + _DYING_SECONDS:
            found.setdefault(
                process.id, _of(evidence, process, Kill(naming.time, True, monitor=naming.monitor))
            )
    return list(found.values())


def fatal_kill(evidence: Evidence) -> Kill | None:
    """The one that the job's last error tells of. Of several workers killed at once, the largest."""
    namings = _of_rays_error(evidence) or _of_dasks_error(evidence)
    kills = []
    for time, monitor, pid, said in namings:
        unnamed, process = Kill(time, True, monitor=monitor, said=said), evidence.process_with_pid(pid, time)
        kills.append(_of(evidence, process, unnamed) if process else unnamed)
    return max(kills, key=lambda kill: (kill.resident or 0, kill.process is not None), default=None)


def _of_rays_error(evidence: Evidence) -> list[_Naming]:
    words = last_words(evidence)
    said = words.quote(_RAYS_ERROR)
    if said is None or words.final is None:
        return []
    pids = map(int, re.findall(_NAMING["Ray"], "\n".join(message.text for message in words.roots)))
    return [_Naming(words.final.time, "Ray", pid, said) for pid in list(pids) or [_UNNAMED]]


def _of_dasks_error(evidence: Evidence) -> list[_Naming]:
    """The error names only the worker's address. Why it died is in what its nanny logged."""
    final = last_words(evidence).final
    worker = re.search(_DASKS_ERROR, final.text) if final else None
    return [naming for naming in _namings(evidence) if f" {worker[1]} " in naming.said][-1:] if worker else []


def _namings(evidence: Evidence) -> Iterator[_Naming]:
    """One that spans two chunks may come twice."""
    if not evidence.recording.folder.is_dir():
        return
    earlier = {1: b"", 2: b""}
    for chunk in evidence.recording.output().read():
        data = earlier[chunk.stream] + chunk.data
        earlier[chunk.stream] = data[-_LONGEST_NAMING:].rpartition(b"\n")[2]
        if b"pid=" in data:
            for monitor, pattern in _NAMING.items():
                for found in re.finditer(pattern, data.decode(errors="replace")):
                    yield _Naming(chunk.time, monitor, int(found[1]), shortened(found[0]))


def _of(evidence: Evidence, process: ProcessInfo, kill: Kill) -> Kill:
    time, interval = min(kill.time, process.ended or kill.time), evidence.metadata["interval"]
    sizes = (
        sample.row(Process, process.id).resident
        for sample in evidence.between(time - 1 - interval, time)
        if time - sample.time <= _DYING_SECONDS + interval  # a long run is read only in outline
    )
    return replace(kill, time=time, process=process, resident=max(sizes, default=0))
