"""What a rule is asked, and what it answers.

Most rules are asked about one node at a time, and are given the whole run, to look at the others.
Those that compare ranks are asked once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Optional

from tachograph.analysis.episodes import Episode
from tachograph.analysis.gpu_failure import GpuFailure
from tachograph.analysis.node import NodeModel
from tachograph.analysis.run import RunModel
from tachograph.diagnosis.verdict import Facts, Place
from tachograph.record.run import ProcessInfo

CauseKind = Literal[
    "collective_error", "crash", "cuda_oom", "disk_full", "error", "evicted", "fd_limit", "gpu_fault",
    "gpu_share_exceeded", "hang", "lost", "ok", "oom_kill", "pid_limit", "running", "shm_full", "signal",
    "start_failed", "stopped", "time_limit",
]  # fmt: skip
FindingKind = Literal[
    "allocator_retention", "child_oom_kill", "cow_growth", "cpu_contention", "cpu_throttled", "disk_wait",
    "gpu_fragmentation", "gpu_memory_growth", "gpu_starved", "gpu_throttled", "gpu_unused",
    "host_memory_pressure", "input_bound", "memory_growth", "nan_loss", "pauses", "slowdown", "stalled",
    "straggler",
]  # fmt: skip
FROM_OUTSIDE: tuple[CauseKind, ...] = ("signal", "stopped", "time_limit")


class Supporting(str):
    """The text of a fact that only backs up the others. A view that is short of room may fold it away."""


class WithSource(str):
    """The text of a fact whose last line is a line of the job's source."""


@dataclass(frozen=True)
class Cause:
    """Why the job ended on one node."""

    kind: CauseKind
    reason: str  # completes "Failed after 3 min: …"
    facts: Facts = field(default_factory=dict)
    advice: str | None = None
    victim: ProcessInfo | None = None
    killer: str | None = None
    origin: Place | None = None  # if it is not where the first error was raised
    is_for_all: bool = False  # the whole job was ended at once, so no rank failed first
    may_pass: bool = False  # a collective timed out, as opposed to not matching
    gpu_failure: GpuFailure | None = None


@dataclass(frozen=True)
class Observation:
    """A finding about one node, before it is put on the run's clock."""

    kind: FindingKind
    summary: str
    facts: Facts
    advice: str
    episode: Episode | None = None  # None where it is about the run as a whole
    possible: bool = False
    origin: Place | None = None
    episodes: Sequence[Episode] = ()  # every one, where it can recur


Located = tuple[NodeModel, Observation]

RunRule = Callable[[RunModel], Optional[Located]]
CauseRule = Callable[[NodeModel, RunModel], Optional[Cause]]
FindingRule = Callable[[NodeModel, RunModel, Cause], Optional[Observation]]
