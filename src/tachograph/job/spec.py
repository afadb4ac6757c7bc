"""A job, wherever it will run."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from numbers import Real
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
        _expect("a number", Real, cpus=cpus, gpus=gpus, gpu_compute=gpu_compute)
        _expect('bytes, or text such as "32Gi"', (Real, str), memory=memory, shm=shm, gpu_memory=gpu_memory)
        if cpus is not None and not 0.01 <= cpus <= 100_000:
            raise TachoError(f"cpus is {cpus}: give a number of cores from 0.01 to 100000, such as 0.5 or 8")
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
            cpus=None if cpus is None else float(cpus),
            shm=_size("shm", shm, 4096),
            gpus=None if gpus is None else int(gpus),
            gpu_memory="auto" if gpu_memory == "auto" else _size("GPU memory", gpu_memory, MIB),
            gpu_compute=None if gpu_compute is None else int(gpu_compute),
        )

    @property
    def gpu_count(self) -> int:
        return self.gpus or int(bool(self.gpu_memory or self.gpu_compute))


@dataclass(frozen=True)
class Plugins:
    collect_resources: bool = True
    collect_resources_detailed: bool = False
    profile_memory: bool = True

    def __post_init__(self) -> None:
        _expect_switches(**vars(self))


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
        _expect("text", str, name=name, image=image, setup=setup)
        _expect("a path", (str, os.PathLike), workdir=workdir)
        _expect('a dict, such as {"EPOCHS": 3}', Mapping, env=env)
        _expect("a tachograph.Resources", Resources, resources=resources)
        _expect("a tachograph.Plugins", Plugins, plugins=plugins)
        _expect("a tachograph.Kubernetes", Kubernetes, kubernetes=kubernetes)
        _expect_switches(mps=mps, record=record)
        check_name("name", name)
        if isinstance(nodes, bool) or nodes not in range(1, _MOST_NODES + 1):
            raise TachoError(f"nodes is {nodes!r}: give a whole number from 1 to {_MOST_NODES}")
        if image is not None and not re.fullmatch(r"[^\s\0]+", image):
            raise TachoError(f"{image!r} is not an image: give a name such as python:3.12")
        for mount in (mounts := _several("mounts", mounts)):
            Mount.parse(mount)
        vars(self).update(
            command=_command(command),
            name=name,
            target=_several("target", target),
            image=image,
            nodes=int(nodes),
            env={_variable(key): _word(f"env[{key!r}]", value) for key, value in (env or {}).items()},
            workdir=None if workdir is None else os.path.abspath(os.path.expanduser(_text(workdir))),
            setup=setup and _text(setup),
            mounts=mounts,
            outputs=tuple(map(_output, _several("outputs", outputs))),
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
        parts: dict[str, Any] = {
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


def _expect(wanted: str, kinds: type | tuple[type, ...], **given: object) -> None:
    """Each may also be None."""
    for name, value in given.items():
        if value is not None and (isinstance(value, bool) or not isinstance(value, kinds)):
            raise TachoError(f"{name} is {value!r:.80}: give {wanted}")


def _expect_switches(**given: object) -> None:
    for name, value in given.items():
        if not isinstance(value, bool):  # "false" would count as true
            raise TachoError(f"{name} is {value!r:.80}: give True or False")


def _several(name: str, given: object) -> tuple[str, ...]:
    items = given if isinstance(given, (list, tuple)) else [] if given is None else [given]
    for item in items:
        if not isinstance(item, (str, os.PathLike)):
            raise TachoError(f"{name} holds {item!r:.80}: give text, or a list of it")
    return tuple(map(_text, items))


def _word(name: str, value: object) -> str:
    if not isinstance(value, (str, Real, os.PathLike)):
        raise TachoError(f"{name} is {value!r:.80}: give text, a number or a path")
    return _text(value)


def _text(value: object) -> str:
    text = os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)
    # The other surrogates stand for bytes that were not UTF-8, and go back to being those.
    if unfit := re.search("[\0\ud800-\udc7f\udd00-\udfff]", text):
        raise TachoError(f"{text!r:.80} holds {unfit[0]!r}, which no program can be given: take it out")
    return text


def _command(given: str | Sequence[object]) -> tuple[str, ...]:
    _expect(
        'a list of words, such as ["python", "train.py"], or one string', (str, list, tuple), command=given
    )
    listed = [given] if isinstance(given, str) else given or ()
    words = tuple(_word("a word of the command", word) for word in listed)
    if not words or not words[0].strip():
        raise TachoError("there is no command to run: write it last, as in `tacho run -- python train.py`")
    return ("sh", "-c", *words) if isinstance(given, str) else words


def _variable(name: str) -> str:
    if not isinstance(name, str) or not name or "=" in name:
        raise TachoError(f"{name!r} cannot be a variable's name: give one without =, such as EPOCHS")
    return _text(name)


def _output(path: str) -> str:
    tidy = os.path.normpath(_text(path))
    if os.path.isabs(tidy) or tidy.split(os.sep)[0] in ("..", "~"):
        raise TachoError(f"the output {path!r} is outside the working folder: give a path inside it")
    return tidy
