"""A job, wherever it will run."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from tachograph.common.errors import TachoError
from tachograph.job import values
from tachograph.job.kubernetes import Kubernetes
from tachograph.job.resources import Resources as Resources

DETAILED_VARIABLE = "TACHO_COLLECT_RESOURCES_DETAILED"

_MOST_NODES = 4096
_NAME = r"\w[\w.+=@-]{0,99}"


@dataclass(frozen=True)
class Plugins:
    collect_resources: bool = True
    collect_resources_detailed: bool = False
    profile_memory: bool = True

    def __post_init__(self) -> None:
        values.expect_switches(**vars(self))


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
        values.expect("text", str, name=name, image=image, setup=setup)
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
            nodes=values.whole("nodes", nodes, 1, _MOST_NODES),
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


def _command(given: str | Sequence[object]) -> tuple[str, ...]:
    values.expect(
        'a list of words, such as ["python", "train.py"], or one string', (str, list, tuple), command=given
    )
    words = tuple(values.word("a word of the command", word) for word in values.listed(given))
    if not words or not words[0].strip():
        raise TachoError("there is no command to run: write it last, as in `tacho run -- python train.py`")
    return ("sh", "-c", *words) if isinstance(given, str) else words


def _output(path: str) -> str:
    tidy = os.path.normpath(values.text(path))
    if os.path.isabs(tidy) or tidy.split(os.sep)[0] in ("..", "~"):
        raise TachoError(f"the output {path!r} is outside the working folder: give a path inside it")
    return tidy
