"""What a diagnosis says. The fields of `Verdict` are those of `tacho why --json`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from tachograph.analysis.profile.model import LineTotal

# Each piece of evidence is a sentence under a one-word label.
Facts = dict[str, str]


@dataclass(frozen=True)
class Victim:
    """The process whose end was the job's."""

    node: str
    pid: int
    name: str


@dataclass(frozen=True)
class Finding:
    """Something that the user should know, whatever the cause."""

    kind: str
    summary: str
    evidence: Facts
    advice: str
    node: str
    possible: bool = False  # the evidence fits, but a healthy job could give it too
    # Seconds into the run. None where it is about the run as a whole.
    start: float | None = None
    end: float | None = None


@dataclass(frozen=True)
class Line:
    """Where memory was allocated. With no `file`, only the library can be named."""

    file: str | None
    line: int | None
    function: str | None
    source: str | None
    bytes: int  # in RAM
    requested: int
    small_objects: int  # the part of `bytes` that Python may have handed to another line
    pid: int  # of the process that holds most of it
    processes: int
    node: str
    library: str | None
    stack: list[dict[str, Any]]  # innermost first


@dataclass(frozen=True)
class Peak:
    """The most that the job was seen to use, and its limit, in bytes."""

    memory: int | None = None
    memory_limit: int | None = None
    shm: int | None = None
    gpu_memory: int | None = None


@dataclass(frozen=True)
class Suggested:
    """What to ask for next time, for each node. Sizes are bytes."""

    memory: int | None = None
    cpus: float | None = None
    shm: int | None = None
    gpu_memory: int | None = None


@dataclass(frozen=True)
class Verdict:
    """Why a run ended, and what else the record shows about it."""

    run: str
    name: str
    node: str | None
    cause: str
    exit_code: int | None
    duration: float
    summary: str
    evidence: Facts = field(default_factory=dict)
    advice: str | None = None
    victim: Victim | None = None
    killer: str | None = None
    rank: int | None = None  # that failed first
    findings: list[Finding] = field(default_factory=list)
    holders: list[Line] = field(default_factory=list)
    culprits: list[Line] = field(default_factory=list)
    unexplained: int | None = None
    peak: Peak = Peak()
    suggested: Suggested = Suggested()
    unseen: list[str] = field(default_factory=list)


def line_of(total: LineTotal, node: str) -> Line:
    """A line of a memory profile, in its public form."""
    file, number, function, source = total.frame[:4] if total.frame else (None, None, None, None)
    amounts = total.amount, total.requested, total.small_objects
    stack = [frame._asdict() for frame in total.stack]
    return Line(
        file, number, function, source, *amounts, total.pid, total.processes, node, total.library, stack
    )
