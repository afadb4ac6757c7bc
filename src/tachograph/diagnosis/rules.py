"""What a rule is asked, and what it answers.

A rule is asked about one node at a time, and is given the whole run, so that it can look at the others.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, Optional

from tachograph.analysis.episodes import Episode
from tachograph.analysis.node import NodeModel
from tachograph.analysis.run import RunModel
from tachograph.diagnosis.verdict import Facts
from tachograph.record.run import ProcessInfo

CauseKind = Literal[
    "crash", "cuda_oom", "disk_full", "error", "evicted", "fd_limit", "gpu_fault", "gpu_share_exceeded",
    "lost", "ok", "oom_kill", "pid_limit", "running", "shm_full", "signal", "start_failed",
    "stopped", "time_limit",
]  # fmt: skip
FindingKind = Literal[
    "allocator_retention", "child_oom_kill", "cow_growth", "cpu_throttled", "disk_wait", "gpu_starved",
    "gpu_throttled", "host_memory_pressure", "memory_growth", "stalled",
]  # fmt: skip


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


@dataclass(frozen=True)
class Observation:
    """A finding about one node, before it is put on the run's clock."""

    kind: FindingKind
    summary: str
    facts: Facts
    advice: str
    episode: Episode | None = None  # None where it is about the run as a whole
    possible: bool = False


CauseRule = Callable[[NodeModel, RunModel], Optional[Cause]]
FindingRule = Callable[[NodeModel, RunModel, Cause], Optional[Observation]]
