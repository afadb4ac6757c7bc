"""What a job may ask of a machine."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import Literal

from tachograph.common.errors import TachoError
from tachograph.common.units import MIB, TIB, format_size, parse_size
from tachograph.job.values import expect

_MOST_BYTES = 1024 * TIB
_MOST_GPUS = 64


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
        expect("a number", Real, cpus=cpus, gpus=gpus, gpu_compute=gpu_compute)
        expect('bytes, or text such as "32Gi"', (Real, str), memory=memory, shm=shm, gpu_memory=gpu_memory)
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
        is_auto = str(gpu_memory).lower() == "auto"
        vars(self).update(
            memory=_size("memory", memory, 4 * MIB),
            cpus=None if cpus is None else float(cpus),
            shm=_size("shm", shm, 4096),
            gpus=None if gpus is None else int(gpus),
            gpu_memory="auto" if is_auto else _size("GPU memory", gpu_memory, MIB),
            gpu_compute=None if gpu_compute is None else int(gpu_compute),
        )

    @property
    def gpu_count(self) -> int:
        return self.gpus or int(bool(self.gpu_memory or self.gpu_compute))


def _size(name: str, given: int | str | None, least: int) -> int | None:
    size = parse_size(given) if isinstance(given, str) else given
    if size is not None and not least <= size <= _MOST_BYTES:
        raise TachoError(f"{name} must be between {format_size(least)} and {format_size(_MOST_BYTES)}")
    return None if size is None else int(size)
