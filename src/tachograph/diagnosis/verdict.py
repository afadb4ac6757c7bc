"""What a diagnosis says. The fields of `Verdict` are those of `tacho why --json`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from tachograph.analysis.profile.model import LineTotal
from tachograph.analysis.tensors import holding_of
from tachograph.record.frames import Stack, frame_to_name

# Each piece of evidence is a sentence under a one-word label.
Facts = dict[str, str]
NO_FAILURE = "ok", "running", "stopped"  # of the causes
# The findings of which a profile of time shows more.
ABOUT_TIME = "cpu_contention", "gpu_starved", "input_bound", "pauses", "slowdown", "stalled", "straggler"


@dataclass(frozen=True)
class Victim:
    """The process whose end was the job's."""

    node: str
    pid: int
    name: str


@dataclass(frozen=True)
class Place:
    """A line of code in one process. It is the innermost of the user's own, where the stack has any."""

    node: str
    rank: int | None
    pid: int | None
    file: str | None
    line: int | None
    function: str | None
    source: str | None
    stack: list[dict[str, Any]]  # innermost first


@dataclass(frozen=True)
class Hotspot(Place):
    """A line under which main threads spent their time. The process and stack are those with most of it."""

    seconds: float  # for one main thread, on average
    share: float
    waits_for_gpu: bool  # so the time is the GPU's, and not this line's


@dataclass(frozen=True)
class Progress:
    """The job's steps. With the source "rhythm", their number is unknown."""

    steps: int | None
    seconds_per_step: float
    source: str  # "marks", "output", "collectives" or "rhythm"


@dataclass(frozen=True)
class Period:
    """A stretch of the run, in seconds into it."""

    start: float
    end: float


@dataclass(frozen=True)
class Finding:
    """Something that the user should know, whatever the cause."""

    kind: str
    summary: str
    evidence: Facts
    advice: str
    node: str
    possible: bool = False  # the evidence fits, but a healthy job could give it too
    # Seconds into the run, of the episode that it describes. None where it is about the run as a whole.
    start: float | None = None
    end: float | None = None
    origin: Place | None = None  # what it blames
    episodes: list[Period] = field(default_factory=list)  # that one, and any others of its kind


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
class GpuLine(Line):
    """Where GPU memory was allocated."""

    device: int  # as nvidia-smi numbers it; where NVML was not there to ask, as CUDA did
    holding: str | None  # of its largest part: "weights", "gradients", "optimizer state" or "activations"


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
class Provenance:
    """What the job was run with. A run of release 0.1.0 has only its command and its machine."""

    command: list[str] | None = None
    workdir: str | None = None
    user: str | None = None
    commit: str | None = None
    dirty: bool | None = None  # tracked files differed from the commit
    python: str | None = None
    packages: dict[str, str] | None = None
    env: dict[str, str] | None = None  # only the variables that tune ML libraries
    driver: str | None = None
    scheduler: dict[str, str] | None = None
    machine: dict[str, str | None] | None = None


@dataclass(frozen=True)
class EarlierAttempt:
    """A run of the same job that `--retries` followed with another."""

    run: str
    attempt: int
    cause: str
    summary: str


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
    error: str | None = None  # the text of the first error
    origin: Place | None = None  # where the trouble began
    hotspots: list[Hotspot] = field(default_factory=list)
    progress: Progress | None = None
    gpu_holders: list[GpuLine] = field(default_factory=list)
    gpu_culprits: list[GpuLine] = field(default_factory=list)
    provenance: Provenance = Provenance()
    attempt: int = 1
    earlier_attempts: list[EarlierAttempt] = field(default_factory=list)


def place_of(node: str, stack: Stack, rank: int | None = None, pid: int | None = None) -> Place:
    """The place that a stack stands for. An empty one gives only the process."""
    frame = frame_to_name(stack)
    file, number, function, source = frame[:4] if frame else (None, None, None, None)
    return Place(node, rank, pid, file, number, function, source, [it._asdict() for it in stack])


def line_of(total: LineTotal, node: str) -> Line:
    """A line of a memory profile, in its public form."""
    file, number, function, source = total.frame[:4] if total.frame else (None, None, None, None)
    amounts = total.amount, total.requested, total.small_objects
    stack = [frame._asdict() for frame in total.stack]
    return Line(
        file, number, function, source, *amounts, total.pid, total.processes, node, total.library, stack
    )


def gpu_line_of(total: LineTotal, node: str, device: int) -> GpuLine:
    return GpuLine(**vars(line_of(total, node)), device=device, holding=holding_of(total.stack))
