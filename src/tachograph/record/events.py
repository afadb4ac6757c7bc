"""The events of a record: things that happen once.

Kinds and field names are part of the stored format. Add freely; never rename. A field with a default may
be absent from a stored line. The annotations are also what a reader checks each line against.
"""

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Optional, TypeVar, get_type_hints

from tachograph.record import schema
from tachograph.record.schema import Amount, Id, Readings, Seconds, Status

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:  # Python 3.9 lacks it, and only a type checker needs it

    def dataclass_transform(**options):
        return lambda cls: cls


_BY_KIND: dict[str, "type[Event]"] = {}
_FIELDS: dict[type, list[tuple[str, str, schema.Check, bool]]] = {}  # worked out only by readers


# Not real dataclasses, which would add tens of milliseconds to the start of every job.
@dataclass_transform(kw_only_default=True)
class _Fields:
    def __init__(self, **fields: Any) -> None:
        self.__dict__ = fields


class Event(_Fields):
    """Something that happened. An event of a kind that this release does not know has only these fields."""

    kind: ClassVar[str] = ""
    time: Seconds = 0.0  # since the recorder started
    is_from_cluster: bool = False  # added to the copy of a pod's record, from what the cluster said

    def __init_subclass__(cls, kind: str) -> None:
        cls.kind = kind
        _BY_KIND[kind] = cls

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"

    def at(self: "AnyEvent", time: float) -> "AnyEvent":
        """The same event, with its time set."""
        self.time = time
        return self

    def as_json(self) -> dict[str, Any]:
        """The event as it is stored. A field that is named for a keyword loses its underscore."""
        fields = {name.rstrip("_"): value for name, value in vars(self).items() if name != "time"}
        return {"time": round(self.time, 3), "event": self.kind, **fields}


AnyEvent = TypeVar("AnyEvent", bound=Event)


def from_json(content: Any) -> Optional[Event]:
    """A stored event, or None unless it has the fields of its kind. A later release's fields are dropped."""
    if type(content) is not dict or "time" not in content or type(content.get("event")) is not str:
        return None
    cls, fields = _BY_KIND.get(content["event"], Event), {}
    for name, stored_name, fits, is_required in _fields_of(cls):
        if stored_name in content:
            fields[name] = value = content[stored_name]
            if not fits(value):
                return None
        elif is_required:
            return None
    return cls(**fields)


def _fields_of(cls: type[Event]) -> list[tuple[str, str, schema.Check, bool]]:
    """Each field's name, its stored name, its check, and whether it is required."""
    if cls not in _FIELDS:
        _FIELDS[cls] = [
            (name, name.rstrip("_"), schema.check_for(annotation), not hasattr(cls, name))
            for name, annotation in get_type_hints(cls, include_extras=True).items()
            if name != "kind"
        ]
    return _FIELDS[cls]


# The top process


class JobStarted(Event, kind="start"):
    pid: Id
    name: Optional[str]
    start_ticks: Optional[Amount]
    supervisor: Id
    supervisor_start_ticks: Optional[Amount]
    helpers: list[Id]
    heap_folder: Optional[Annotated[str, schema.is_heap_folder]] = None
    heap_budget: Optional[Amount] = None  # the bytes that the files in it may take
    # The `Cgroup` and `Shm` rows of that instant, by column:
    cgroup: Optional[Readings] = None
    shm: Optional[Readings] = None


class StartFailed(Event, kind="start_failed"):
    reason: str
    no_room: bool = False  # others held the GPUs, so another target may do
    interrupted: bool = False  # by a signal, in the queue


class JobExited(Event, kind="exit"):
    status: Optional[Status]  # the exit code, or minus the signal
    max_rss: Optional[Amount] = None  # of its largest process, by the kernel's account
    cgroup: Optional[Readings] = None
    shm: Optional[Readings] = None


class WatchEnded(Event, kind="watch_ended"):
    """`tacho watch` was stopped while the process ran on."""


ENDINGS = (JobExited, StartFailed, WatchEnded)


# What was done to the run


class SignalReceived(Event, kind="signal"):
    number: Id
    from_terminal: bool
    sender_pid: Optional[Id]
    sender_name: Optional[str]
    was_ignored: bool = False  # when the job started, as SIGHUP is under nohup


class StopRequested(Event, kind="stop"):
    grace: Annotated[float, schema.within(0, float("inf"), int, float)]


class SupervisorLost(Event, kind="supervisor_lost"):
    """The sampler has outlived the supervisor."""


class PostMortem(Event, kind="post_mortem"):
    """A reader found the job gone with no ending, and stored what the kernel still knew."""


class RecorderLost(Event, kind="lost"):
    """Stands for the ending that a killed recorder never wrote. Never stored."""


class StillAlive(Event, kind="still_alive"):
    """The job has outlived its recorder. Never stored, since it will not stay true."""


class OutOfReach(Event, kind="out_of_reach"):
    """The target did not answer, so this copy may be behind. Never stored."""

    reason: str


# Processes, each by an `id` that is never reused


class ProcessStarted(Event, kind="process"):
    id: Id
    pid: Id
    parent: Optional[Id]  # an id
    name: str
    started: Seconds
    start_ticks: Amount


class ProcessNamed(Event, kind="process_named"):
    id: Id
    name: str
    role: Optional[str]
    script: Optional[str]
    rank: Optional[Id] = None


class ProcessEnded(Event, kind="process_ended"):
    id: Id
    last_seen: Optional[Seconds]
    status: Optional[Status]


class RankJoined(Event, kind="rank_joined"):
    """A process has made its default process group, or has since made one of another size."""

    id: Id
    rank: Id
    world_size: Id
    has_subgroups: bool


class CrashNoted(Event, kind="crash_note"):
    pid: Id
    signal: Id
    library: Optional[str]
    stack: list[Annotated[list[Any], schema.is_stack_frame]]  # the fields of `Frame`, innermost first


class Hung(Event, kind="hung"):
    """The job has made no progress for a long time."""

    since: Seconds


class Resumed(Event, kind="resumed"):
    """It is making progress again."""


class StallTimedOut(Event, kind="stall_timeout"):
    """The recorder is about to end the job."""

    since: Seconds
    timeout: Seconds


class PeersOverdue(Event, kind="peers_overdue"):
    """Every other pod of the job has outlasted `--stall-timeout` too."""

    ranks: Amount


class StacksCaptured(Event, kind="stacks"):
    """Only release 0.1.0 wrote it, when a job stalled."""

    id: Id
    # Each has a `name`, and `frames` of [file, line, function], innermost first.
    threads: list[Annotated[dict[str, Any], schema.is_thread]]


# Kills and crashes


class KernelLogOpened(Event, kind="kernel_log_opened"):
    """From here on, the kernel's kills are logged."""


class KernelOomKill(Event, kind="kernel_oom_kill"):
    pid: Id
    name: str
    is_job: bool
    resident: Amount
    scope: str  # what ran out: "cgroup" or "host"
    limit: Optional[Amount]
    with_group: bool  # killed only because another process in its cgroup was


class KernelCrash(Event, kind="kernel_crash"):
    pid: Id
    in_: Optional[str]  # the library
    name: Optional[str] = None
    fault: Optional[str] = None
    is_job: bool = True


class OomCounted(Event, kind="oom_counted"):
    """The cgroup's count of OOM kills has risen."""


# Devices, each by the `id` of its rows


class DiskFound(Event, kind="disk"):
    id: Id
    mount: str


class DiskWritten(Event, kind="disk_written"):
    id: Id


class GpuFound(Event, kind="gpu"):
    id: Id
    uuid: Optional[str]
    name: Optional[str]
    parent: Optional[Id] = None  # of a MIG instance, whose own id is no GPU's number


class GpuLost(Event, kind="gpu_lost"):
    id: Id


class XidReported(Event, kind="xid"):
    id: Id
    xid: Amount


# GPU shares


class GpuQueued(Event, kind="gpu_wait"):
    text: str
    supervisor: Id
    supervisor_start_ticks: Optional[Amount]


class GpuGranted(Event, kind="gpu_share"):
    text: str
    gpus: list[Annotated[dict[str, Any], schema.is_gpu_portion]]
    mps_pipe: Optional[str] = None
    avoid_mps: bool = False
    variables: Optional[list[str]] = None  # the names of those that hold the job to its share


class MpsJoined(Event, kind="mps_joined"):
    """The job's processes have been seen as clients of the MPS daemon."""


class GpuShareExceeded(Event, kind="gpu_share_exceeded"):
    uuid: str
    used: Amount
    share: Amount
    grace: Seconds
    processes: Optional[Id] = None  # of the job's, on that GPU


# What Docker, Compute Engine or Kubernetes said


class ContainerExited(Event, kind="container_exit"):
    status: Status  # the container's exit code
    oom_killed: bool
    by: str  # who says so
    memory_limit: Optional[Amount] = None


class Evicted(Event, kind="evicted"):
    reason: str
    by: str
    detail: Optional[str] = None
    advice: Optional[str] = None
    is_time_limit: bool = False  # the machine had been given only so long


class PodPending(Event, kind="pending"):
    text: str


class PodPlaced(Event, kind="placed"):
    rank: Id  # the node's
    pod: Optional[str]
    node: Optional[str]


class PodFailed(Event, kind="pod_failed"):
    """Its Job counts the pod as failed, but the pod was gone before it was read."""


class StoppedByAgent(Event, kind="stopped_by_agent"):
    text: str


# What Slurm said, when a reader asked


class SlurmEnded(Event, kind="slurm_ended"):
    how: str  # such as "time_limit", "cancelled", "requeued" or "preempted"
    ended_at: schema.Offset  # in Unix time, to the second
    source: str  # "log", "controller" or "accounting"
    user: Optional[str] = None  # who cancelled it
    limit: Optional[Amount] = None  # the job's time limit, in seconds


class SlurmAsked(Event, kind="slurm_asked"):
    """Slurm had nothing to say of this end, and need not be asked again."""


# The other nodes of a job


class ClockCompared(Event, kind="clock"):
    offset: schema.Offset  # to add to this node's time, for the first node's


class TornDown(Event, kind="torn_down"):
    rank: Id  # of the node that had failed


# What the user was told, and what could not be read


class Warned(Event, kind="warning"):
    topic: str
    text: str


GPUS_SUBJECT = "GPUs"  # of the next, where no GPU could be read
GPU_LINES_SUBJECT = "GPU memory by line"
STACKS_SUBJECT = "its stacks"
OWN_LINES_SUBJECT = "which lines of the log are the job's"  # where others write to the job's output file
NO_DRIVER, NO_DEVICE = NO_GPU_REASONS = "no NVIDIA driver", "the driver lists no GPU"  # nothing was missed


class Unobserved(Event, kind="blind"):
    subject: str
    reason: str
    warned: bool = False


class HeapNoted(Event, kind="heap_note"):
    topic: str
    pid: Id
    text: str
