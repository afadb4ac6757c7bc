"""A job, wherever it will run."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from tachograph.errors import TachoError
from tachograph.units import MIB, TIB, format_size

DETAILED_VARIABLE = "TACHO_COLLECT_RESOURCES_DETAILED"

_MOST_BYTES = 1024 * TIB
_NAME = r"\w[\w.+=@-]{0,99}"


@dataclass(frozen=True)
class Resources:
    memory: int | None = None
    cpus: float | None = None
    shm: int | None = None

    def __post_init__(self) -> None:
        for name, size, least in (("memory", self.memory, 4 * MIB), ("shm", self.shm, 4096)):
            if size is not None and not least <= size <= _MOST_BYTES:
                raise TachoError(
                    f"{name} must be between {format_size(least)} and {format_size(_MOST_BYTES)}"
                )
        if self.cpus is not None and not 0.01 <= self.cpus <= 100_000:
            raise TachoError(f"cpus is {self.cpus:g}: give a number of cores from 0.01 up, such as 0.5 or 8")


@dataclass(frozen=True)
class Plugins:
    collect_resources_detailed: bool = False
    profile_memory: bool = True


@dataclass(frozen=True)
class Job:
    command: tuple[str, ...]
    name: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    resources: Resources = Resources()
    plugins: Plugins = Plugins()
    record: bool = True

    def __post_init__(self) -> None:
        if not self.command or not self.command[0]:
            raise TachoError(
                "there is no command to run: write it last, as in `tacho run -- python train.py`"
            )
        check_name("name", self.name)

    @property
    def is_detailed(self) -> bool:
        return self.record and self.plugins.collect_resources_detailed


def check_name(what: str, text: str | None) -> None:
    if text is not None and not (re.fullmatch(_NAME, text) and len(text.encode()) <= 200):
        raise TachoError(
            f"{text!r} cannot be a {what}: use up to 100 letters, digits and . _ - + = @, "
            "starting with a letter or digit"
        )
