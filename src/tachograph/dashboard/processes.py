"""One node's process table."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tachograph.analysis.kills import job_kills
from tachograph.analysis.node import NodeModel
from tachograph.dashboard.nodes import find_node
from tachograph.diagnosis.wording import signal_name
from tachograph.record.run import ProcessInfo, Recording
from tachograph.record.tables import Process, Sample

_MAX_ROWS = 500
_CPU_SECONDS = 3  # over which the use of CPU is averaged


@dataclass(frozen=True)
class ProcessRow:
    """One process, with its latest readings while it lives."""

    pid: int
    name: str
    script: str | None
    role: str | None
    is_live: bool
    state: str | None  # the kernel's letter while it lives, and then how it ended
    started: float
    ended: float | None
    highest_memory: int | None  # of a long run, among the samples that its verdict reads
    memory: int | None = None
    cpu_percent: float | None = None
    threads: int | None = None
    open_files: int | None = None
    killed_holding: int | None = None  # resident, which counts in full the pages that it shared


@dataclass(frozen=True)
class ProcessTable:
    """The processes of one node."""

    is_running: bool
    count: int
    rows: list[ProcessRow]  # the live first, and then the largest


def process_table(recordings: list[Recording], node: str | None) -> ProcessTable:
    recording, offset = find_node(recordings, node)
    model = NodeModel(recording)
    highest: dict[int, int] = {}
    for sample in model.samples:
        for key, reading in sample.rows(Process).items():
            if (memory := reading.memory) is not None:
                highest[key] = max(memory, highest.get(key, 0))
    rows = [_row(model, found, offset, highest.get(found.id)) for found in model.processes.values()]
    victims = {kill.process.pid: kill.resident for kill in job_kills(model) if kill.process}
    rows = [row if row.is_live else replace(row, killed_holding=victims.get(row.pid)) for row in rows]
    # Live rows keep their order, so that a button does not move from under the pointer.
    rows.sort(key=lambda row: (0, row.started) if row.is_live else (1, -(row.highest_memory or 0)))
    return ProcessTable(model.is_running, len(rows), rows[:_MAX_ROWS])


def _row(model: NodeModel, process: ProcessInfo, offset: float, highest: int | None) -> ProcessRow:
    is_live = model.is_running and process.ended is None
    latest = model.last_sample if is_live else Sample(0, {})
    now = latest.row(Process, process.id)
    return ProcessRow(
        pid=process.pid,
        name=process.name,
        script=process.script,
        role=process.role,
        is_live=is_live,
        state=chr(now.state) if now.state else _ending(process.status),
        started=process.started + offset,
        ended=None if process.ended is None else process.ended + offset,
        highest_memory=highest,
        memory=now.memory,
        cpu_percent=_cpu_percent(process, model.at(latest.time - _CPU_SECONDS), latest),
        threads=now.threads,
        open_files=now.fds,
    )


def _cpu_percent(process: ProcessInfo, earlier: Sample, later: Sample) -> float | None:
    before, after = (sample.row(Process, process.id).cpu_ms for sample in (earlier, later))
    return None if before is None or after is None else (after - before) / (later.time - earlier.time) / 10


def _ending(status: int | None) -> str | None:
    if status is None:
        return None
    return f"exit code {status}" if status >= 0 else signal_name(-status)
