"""A job and the resources that it asks for, wherever it will run."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any, Literal, NamedTuple

from tachograph.common.errors import TachoError
from tachograph.common.units import DAY, KIB, MIB, TIB, format_size, parse_duration, parse_size
from tachograph.job import values
from tachograph.job.kubernetes import Kubernetes

DETAILED_VARIABLE = "TACHO_COLLECT_RESOURCES_DETAILED"
ATTEMPT_VARIABLE = "TACHO_ATTEMPT"

# These only catch slips, so they are far beyond any real job.
_MAX_NODES = 4096
_MAX_GPUS = 64
_MAX_RETRIES, _MAX_TAGS = 100, 32
_MIN_STALL_SECONDS, _MAX_STALL_SECONDS = 1, 365 * DAY
_MAX_CORES = 100_000
_MAX_SIZE_BYTES = 1024 * TIB

_MIN_CORES = 0.01  # the kernel's smallest quota: 1 ms in a period of 100 ms
_MIN_MEMORY_BYTES = 4 * MIB
_MIN_SHM_BYTES = 4 * KIB  # one page
_MIN_GPU_MEMORY_BYTES = MIB

_MAX_NAME_CHARACTERS = 100
_MAX_NAME_BYTES = 200  # a run id is also a folder's name
_NAME = rf"\w[\w.+=@-]{{0,{_MAX_NAME_CHARACTERS - 1}}}"


@dataclass(frozen=True, init=False)
class Resources:
    """What one node of the job gets. A size is bytes, or text such as "32Gi"."""

    memory: int | None
    cpus: float | None
    shm: int | None
    gpus: int | None
    gpu_memory: int | Literal["auto"] | None
    gpu_compute: int | None

    def __init__(
        self,
        *,
        memory: int | str | None = None,
        cpus: float | None = None,
        shm: int | str | None = None,
        gpus: int | None = None,
        gpu_memory: int | str | None = None,
        gpu_compute: int | None = None,
    ) -> None:
        values.expect("a number", Real, cpus=cpus, gpus=gpus, gpu_compute=gpu_compute)
        values.expect(
            'bytes, or text such as "32Gi"', (Real, str), memory=memory, shm=shm, gpu_memory=gpu_memory
        )
        if cpus is not None and not _MIN_CORES <= cpus <= _MAX_CORES:
            raise TachoError(
                f"cpus is {cpus}: give a number of cores from {_MIN_CORES} to {_MAX_CORES}, such as 0.5 or 8"
            )
        if gpus is not None and gpus not in range(_MAX_GPUS + 1):
            raise TachoError(
                f"gpus is {gpus}: give a whole number up to {_MAX_GPUS}, or a part of one by its memory"
            )
        if gpu_compute is not None and gpu_compute not in range(1, 101):
            raise TachoError(f"GPU compute is {gpu_compute}: give a whole percentage from 1 to 100")
        if gpus == 0 and (gpu_memory or gpu_compute):
            raise TachoError("gpus is 0, yet part of a GPU is asked for: leave one of them out")
        is_auto = str(gpu_memory).lower() == "auto"
        vars(self).update(
            memory=_size("memory", memory, _MIN_MEMORY_BYTES),
            cpus=None if cpus is None else float(cpus),
            shm=_size("shm", shm, _MIN_SHM_BYTES),
            gpus=None if gpus is None else int(gpus),
            gpu_memory="auto" if is_auto else _size("GPU memory", gpu_memory, _MIN_GPU_MEMORY_BYTES),
            gpu_compute=None if gpu_compute is None else int(gpu_compute),
        )

    @property
    def gpu_count(self) -> int:
        """How many GPUs are asked for: one, if only a part of one is given."""
        if self.gpus:
            return self.gpus
        return 1 if self.gpu_memory or self.gpu_compute else 0


@dataclass(frozen=True)
class Plugins:
    """What is measured and published about the job."""

    collect_resources: bool = True
    collect_resources_detailed: bool = False
    profile_memory: bool = True
    profile_stacks: bool = True

    def __post_init__(self) -> None:
        values.expect_switches(**vars(self))


class Mount(NamedTuple):
    """A folder that is mounted in the job's container."""

    source: str
    destination: str
    is_read_only: bool

    @classmethod
    def parse(cls, text: str) -> Mount:
        found = re.fullmatch(r"([^:\0]+):(/[^:\0]*)(?::(ro|rw))?", text)
        if not found:
            raise TachoError(f"{text!r} is not a mount: write FOLDER:/PATH_INSIDE, or FOLDER:/PATH_INSIDE:ro")
        return cls(found[1], found[2], found[3] == "ro")


@dataclass(frozen=True, init=False)
class Job:
    """What to run, where, and with what resources.

    The arguments are the job file's keys, in snake case. A command that is one string is run by sh.
    """

    command: tuple[str, ...]
    name: str | None
    target: tuple[str, ...]  # the first with room is taken
    image: str | None
    nodes: int
    env: dict[str, str]
    workdir: str | None  # absolute; the current folder if None
    setup: str | None
    mounts: tuple[str, ...]
    outputs: tuple[str, ...]
    resources: Resources
    mps: bool
    plugins: Plugins
    record: bool
    kubernetes: Kubernetes
    on_finding: str | None
    stall_timeout: float | None  # seconds
    retries: int
    tags: tuple[str, ...]

    def __init__(
        self,
        command: str | Sequence[str | float | os.PathLike[str]],
        *,
        name: str | None = None,
        target: str | Sequence[str] = (),
        image: str | None = None,
        nodes: int = 1,
        env: Mapping[str, str | float | os.PathLike[str]] | None = None,
        workdir: str | os.PathLike[str] | None = None,
        setup: str | None = None,
        mounts: Sequence[str] = (),
        outputs: Sequence[str] = (),
        resources: Resources | None = None,
        mps: bool = False,
        plugins: Plugins | None = None,
        record: bool = True,
        kubernetes: Kubernetes | None = None,
        on_finding: str | None = None,
        stall_timeout: float | str | None = None,
        retries: int = 0,
        tags: str | Sequence[str] = (),
    ) -> None:
        values.expect("text", str, name=name, image=image, setup=setup, on_finding=on_finding)
        values.expect("a path", (str, os.PathLike), workdir=workdir)
        values.expect("a tachograph.Resources", Resources, resources=resources)
        values.expect("a tachograph.Plugins", Plugins, plugins=plugins)
        values.expect("a tachograph.Kubernetes", Kubernetes, kubernetes=kubernetes)
        values.expect_switches(mps=mps, record=record)
        check_name("name", name)
        if image is not None and not re.fullmatch("[!-~]+", image):
            raise TachoError(f"{image!a} is not an image: give a name such as python:3.12")
        for mount in (mounts := values.texts("mounts", mounts)):
            Mount.parse(mount)
        vars(self).update(
            command=_command(command),
            name=name,
            target=values.texts("target", target),
            image=image,
            nodes=values.integer("nodes", nodes, 1, _MAX_NODES),
            env=values.words_by_name("env", env),
            workdir=None if workdir is None else os.path.abspath(os.path.expanduser(values.text(workdir))),
            setup=setup and values.text(setup),
            mounts=mounts,
            outputs=tuple(map(_output, values.texts("outputs", outputs))),
            resources=resources or Resources(),
            mps=mps,
            plugins=plugins or Plugins(),
            record=record,
            kubernetes=kubernetes or Kubernetes(),
            on_finding=on_finding and values.text(on_finding),
            stall_timeout=_stall_timeout(stall_timeout),
            retries=values.integer("retries", retries, 0, _MAX_RETRIES),
            tags=_tags(tags),
        )

    @property
    def publishes(self) -> bool:
        """Whether container metrics are published."""
        return self.record and self.plugins.collect_resources

    @property
    def is_detailed(self) -> bool:
        """Whether the detailed set of container metrics is published."""
        return self.publishes and self.plugins.collect_resources_detailed

    def environment(self, inherited: Mapping[str, str]) -> dict[str, str]:
        """The job's variables. The switch for detailed metrics is among them exactly when it is on."""
        env = {**inherited, **self.env}
        env.pop(DETAILED_VARIABLE, None)
        return env | ({DETAILED_VARIABLE: "true"} if self.is_detailed else {})

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Job:
        parts: dict[str, Any] = {
            "resources": Resources(**fields["resources"]),
            "plugins": Plugins(**fields["plugins"]),
            "kubernetes": Kubernetes(**fields["kubernetes"]),
        }
        return cls(**fields | parts)


def check_name(what: str, text: str | None) -> None:
    """Raises `TachoError` unless `text` is None or can name a run. The error calls it a `what`."""
    if text is not None and not (re.fullmatch(_NAME, text) and len(text.encode()) <= _MAX_NAME_BYTES):
        raise TachoError(
            f"{text!r} cannot be a {what}: use up to {_MAX_NAME_CHARACTERS} letters, digits and . _ - + = @, "
            "starting with a letter or digit"
        )


def as_name(text: str) -> str | None:
    """The nearest name that a run can have, for text that another program chose."""
    words = re.sub(r"[^\w.+=@-]+", "_", text).strip("_.+=@-")[:_MAX_NAME_CHARACTERS]
    return words.encode()[:_MAX_NAME_BYTES].decode(errors="ignore") or None


def _size(name: str, given: int | str | None, minimum: int) -> int | None:
    size = parse_size(given) if isinstance(given, str) else given
    if size is not None and not minimum <= size <= _MAX_SIZE_BYTES:
        raise TachoError(f"{name} must be between {format_size(minimum)} and {format_size(_MAX_SIZE_BYTES)}")
    return None if size is None else int(size)


def _stall_timeout(given: float | str | None) -> float | None:
    values.expect('seconds, or text such as "10m"', (Real, str), stall_timeout=given)
    seconds = parse_duration(given) if isinstance(given, str) else given
    if seconds is not None and not _MIN_STALL_SECONDS <= seconds <= _MAX_STALL_SECONDS:
        raise TachoError("the stall timeout must be between 1s and 365d: leave it out to have none")
    return None if seconds is None else float(seconds)


def _tags(given: str | Sequence[str]) -> tuple[str, ...]:
    tags = tuple(dict.fromkeys(values.texts("tags", given)))
    if len(tags) > _MAX_TAGS:
        raise TachoError(f"there are {len(tags):,} tags: give at most {_MAX_TAGS}")
    for tag in tags:
        if not re.fullmatch(rf"\w[\w.+=@:/-]{{0,{_MAX_NAME_CHARACTERS - 1}}}", tag):
            raise TachoError(
                f"{tag[:_MAX_NAME_CHARACTERS]!r} cannot be a tag: use up to {_MAX_NAME_CHARACTERS} letters, "
                "digits and . _ - + = @ : /, and give each tag by itself"
            )
    return tags


def _command(given: str | Sequence[object]) -> tuple[str, ...]:
    values.expect(
        'a list of words, such as ["python", "train.py"], or one string', (str, list, tuple), command=given
    )
    words = tuple(values.word("a word of the command", word) for word in values.as_tuple(given))
    if not words or not words[0].strip():
        raise TachoError("there is no command to run: write it last, as in `tacho run -- python train.py`")
    return ("sh", "-c", *words) if isinstance(given, str) else words


def _output(path: str) -> str:
    normal = os.path.normpath(values.text(path))
    if os.path.isabs(normal) or normal.split(os.sep)[0] in ("..", "~"):
        raise TachoError(f"the output {path!r} is outside the working folder: give a path inside it")
    return normal
