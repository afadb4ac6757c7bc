"""What a job asks for, and what it is given."""

from __future__ import annotations

from typing import Any, NamedTuple

from tachograph.common.errors import TachoError
from tachograph.common.units import GIB, counted, format_size

_CUDA_CONTEXT_BYTES = GIB


class GpusBusy(TachoError):
    """Others have what the request needs, so waiting could help."""


class Request(NamedTuple):
    """The GPUs, memory and compute that a job asks for, and how long it will wait."""

    count: int = 1  # type: ignore[assignment]
    memory: int | None = None  # of each GPU
    compute: int | None = None
    mps: bool = False
    wait: float | None = None

    @property
    def is_whole(self) -> bool:
        return self.memory is None and self.compute is None

    @property
    def label(self) -> str:
        if self.is_whole:
            return counted(self.count, "whole GPU")
        gpus = "a GPU" if self.count == 1 else f"each of {self.count} GPUs"
        return f"{_amounts(self.memory, self.compute)} of {gpus}"


class Portion(NamedTuple):
    """A share of one GPU."""

    uuid: str
    memory_total: int | None  # the GPU's
    memory: int | None = None
    compute: int | None = None  # None reserves none, and sets no ceiling
    whole: bool = False  # then nothing is limited, and nobody else gets any

    @property
    def label(self) -> str:
        return "all" if self.whole else _amounts(self.memory, self.compute)


class Grant(NamedTuple):
    """The portions that a job was given, and the MPS daemon that it should join or avoid."""

    gpus: tuple[Portion, ...]
    mps_pipe: str | None = None  # the folder of the MPS daemon to join, as the job will see it
    avoid_mps: bool = False  # a daemon is in reach that serves another user, or other GPUs

    @property
    def parts(self) -> list[Portion]:
        """The portions that are less than a whole GPU, and so have limits."""
        return [portion for portion in self.gpus if not portion.whole]

    def as_json(self) -> dict[str, Any]:
        return self._asdict() | {"gpus": [portion._asdict() for portion in self.gpus]}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Grant:
        """The inverse of `as_json`. It ignores the fields of later releases."""
        gpus = tuple(Portion._make(map(gpu.get, Portion._fields)) for gpu in content["gpus"])
        return cls(gpus, content.get("mps_pipe"), bool(content.get("avoid_mps")))


def framework_pool(share: int) -> int:
    """What is left of a share after CUDA's context and libraries, which no framework's allocator counts.

    They are given at most half of it.
    """
    return share - min(_CUDA_CONTEXT_BYTES, share // 2)


def _amounts(memory: int | None, compute: int | None) -> str:
    amounts = (memory and format_size(memory), compute and f"{compute}% compute")
    return " and ".join(amount for amount in amounts if amount)
