"""A job, wherever it will run."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple

from tachograph.errors import TachoError
from tachograph.job.kubernetes import Kubernetes
from tachograph.units import MIB, TIB, format_size, parse_size

DETAILED_VARIABLE = "TACHO_COLLECT_RESOURCES_DETAILED"

_MOST_BYTES = 1024 * TIB
_MOST_GPUS = 64
_MOST_NODES = 4096
_NAME = r"\w[\w.+=@-]{0,99}"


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
        if cpus is not None and not 0.01 <= cpus <= 100_000:
            raise TachoError(f"cpus is {cpus:g}: give a number of cores from 0.01 up, such as 0.5 or 8")
        if gpus is not None and gpus not in range(_MOST_GPUS + 1):
            raise TachoError(
                f"gpus is {gpus}: give a whole number up to {_MOST_GPUS}, or a part of one by its memory"
            )
        if gpu_compute is not None and gpu_compute not in range(1, 101):
            raise TachoError(f"GPU compute is {gpu_compute}: give a whole percentage from 1 to 100")
        if gpus == 0 and (gpu_memory or gpu_compute):
            raise TachoError("gpus is 0, yet part of a GPU is asked for: leave one of them out")
        vars(self).update(
            memory=_size("memory", memory, 4 * MIB),
            cpus=cpus,
            shm=_size("shm", shm, 4096),
            gpus=gpus,
            gpu_memory="auto" if gpu_memory == "auto" else _size("GPU memory", gpu_memory, MIB),
            gpu_compute=gpu_compute,
        )

    @property
    def gpu_count(self) -> int:
        return self.gpus or int(bool(self.gpu_memory or self.gpu_compute))


@dataclass(frozen=True)
class Plugins:
    collect_resources: bool = True
    collect_resources_detailed: bool = False
    profile_memory: bool = True


class Mount(NamedTuple):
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
    """The job file's keys, in snake case. A command that is one string is run by sh."""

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
    ) -> None:
        check_name("name", name)
        if nodes not in range(1, _MOST_NODES + 1):
            raise TachoError(f"nodes is {nodes}: give a whole number from 1 to {_MOST_NODES}")
        for mount in _several(mounts):
            Mount.parse(mount)
        vars(self).update(
            command=_command(command),
            name=name,
            target=_several(target),
            image=image,
            nodes=nodes,
            env={_variable(key): _text(value) for key, value in (env or {}).items()},
            workdir=None if workdir is None else os.path.abspath(os.path.expanduser(_text(workdir))),
            setup=setup and _text(setup),
            mounts=_several(mounts),
            outputs=tuple(map(_output, _several(outputs))),
            resources=resources or Resources(),
            mps=mps,
            plugins=plugins or Plugins(),
            record=record,
            kubernetes=kubernetes or Kubernetes(),
        )

    @property
    def publishes(self) -> bool:
        return self.record and self.plugins.collect_resources

    @property
    def is_detailed(self) -> bool:
        return self.publishes and self.plugins.collect_resources_detailed

    def environment(self, inherited: Mapping[str, str]) -> dict[str, str]:
        """With the switch for detailed metrics present exactly when it is on."""
        env = {**inherited, **self.env}
        env.pop(DETAILED_VARIABLE, None)
        return env | ({DETAILED_VARIABLE: "true"} if self.is_detailed else {})

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Job:
        parts = {
            "resources": Resources(**fields["resources"]),
            "plugins": Plugins(**fields["plugins"]),
            "kubernetes": Kubernetes(**fields["kubernetes"]),
        }
        return cls(**fields | parts)


def check_name(what: str, text: str | None) -> None:
    if text is not None and not (re.fullmatch(_NAME, text) and len(text.encode()) <= 200):
        raise TachoError(
            f"{text!r} cannot be a {what}: use up to 100 letters, digits and . _ - + = @, "
            "starting with a letter or digit"
        )


def _size(name: str, given: int | str | None, least: int) -> int | None:
    size = parse_size(given) if isinstance(given, str) else given
    if size is not None and not least <= size <= _MOST_BYTES:
        raise TachoError(f"{name} must be between {format_size(least)} and {format_size(_MOST_BYTES)}")
    return None if size is None else int(size)


def _several(given: str | Sequence[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _text(value: object) -> str:
    if "\0" in str(value):
        raise TachoError(f"{value!r} holds a NUL character, which no program can be given: take it out")
    return str(value)


def _command(given: str | Sequence[object]) -> tuple[str, ...]:
    words = tuple(map(_text, [given] if isinstance(given, str) else given))
    if not words or not words[0].strip():
        raise TachoError("there is no command to run: write it last, as in `tacho run -- python train.py`")
    return ("sh", "-c", *words) if isinstance(given, str) else words


def _variable(name: str) -> str:
    if not name or "=" in name:
        raise TachoError(f"{name!r} cannot be a variable's name: give one without =, such as EPOCHS")
    return _text(name)


def _output(path: str) -> str:
    tidy = os.path.normpath(_text(path))
    if os.path.isabs(tidy) or tidy.split(os.sep)[0] in ("..", "~"):
        raise TachoError(f"the output {path!r} is outside the working folder: give a path inside it")
    return tidy
