"""Which GPUs a request gets. Arithmetic only."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple

from tachograph.common.units import MIB
from tachograph.gpus.grant import Portion, Request
from tachograph.gpus.inventory import COMPUTE_UNITS, GpuInfo

# An idle GPU is seldom at exactly 0. Any process that computes holds more than this.
IDLE_BYTES = 256 * MIB
_MAX_DISPLAY_SHARE = 0.1


class Room(NamedTuple):
    """A GPU and what is taken of it."""

    gpu: GpuInfo
    portions: tuple[Portion, ...] = ()
    outside: int = 0  # memory in use that no share accounts for
    excess: int = 0  # what jobs use beyond their shares

    @property
    def is_open(self) -> bool:
        """Whether the GPU takes new shares at all."""
        is_usable = self.gpu.healthy and self.gpu.compute_mode != "prohibited"
        return is_usable and not any(portion.whole for portion in self.portions)

    @property
    def is_free(self) -> bool:
        """Whether the GPU can be given whole. A desktop's display does not prevent that."""
        display = min(self.gpu.memory_for_display, _MAX_DISPLAY_SHARE * (self.gpu.memory_capacity or 0))
        return self.is_open and not self.portions and self.outside - display <= IDLE_BYTES

    @property
    def memory_left(self) -> int | None:
        if self.gpu.memory_capacity is None:
            return None
        taken = sum(portion.memory or 0 for portion in self.portions) + self.outside + self.excess
        return max(0, self.gpu.memory_capacity - taken) if self.is_open else 0

    @property
    def compute_left(self) -> int:
        taken = sum(portion.compute or 0 for portion in self.portions)
        return max(0, COMPUTE_UNITS - taken) if self.is_open else 0

    def holds(self, portion: Portion) -> bool:
        """Whether the portion fits in what is left."""
        if portion.whole:
            return self.is_free
        has_compute = (portion.compute or 1) <= self.compute_left
        return has_compute and (portion.memory or 0) <= (self.memory_left or 0)

    def after(self, portions: Iterable[Portion]) -> Room:
        """The room once those of the portions that are on this GPU have been taken."""
        here = (portion for portion in portions if portion.uuid == self.gpu.uuid)
        return self._replace(portions=(*self.portions, *here))


def portion_of(gpu: GpuInfo, request: Request) -> Portion | None:
    """What the request would take of this GPU, if it could ever fit there."""
    capacity = gpu.memory_capacity
    if not Room(gpu).is_open or (request.memory and request.memory > (capacity or 0)):
        return None
    admits_one_process = gpu.compute_mode == "exclusive" and not request.mps
    if request.is_whole or gpu.mig_parent or admits_one_process or capacity is None:
        return Portion(gpu.uuid, gpu.memory_total, capacity, COMPUTE_UNITS, whole=True)
    # Without a size, the job gets as much of the memory as of the compute.
    in_proportion = (capacity - IDLE_BYTES) * (request.compute or 0) // COMPUTE_UNITS // MIB * MIB
    return Portion(gpu.uuid, gpu.memory_total, request.memory or in_proportion, request.compute)


def choose(rooms: Iterable[Room], request: Request, allowed: Collection[str]) -> tuple[Portion, ...] | None:
    """The portions for the whole request, or None.

    The fullest GPUs that will do come first, so that whole ones stay free.
    """
    fitting = [
        (room, portion)
        for room in rooms
        if room.gpu.uuid in allowed and (portion := portion_of(room.gpu, request)) and room.holds(portion)
    ]
    fitting.sort(key=lambda pair: _preference(pair[0], request))
    chosen = sorted(fitting[: request.count], key=lambda pair: pair[0].gpu.index)
    return tuple(portion for _, portion in chosen) if len(chosen) == request.count else None


def behind(
    rooms: list[Room], queue: Iterable[tuple[Request, Collection[str]]]
) -> tuple[list[Room], dict[str, int]]:
    """What is left for one who comes after the queue, and by UUID, for which place in it a GPU is kept.

    A request that cannot start keeps only as many GPUs as it needs: those that are nearest to having room.
    """
    kept: dict[str, int] = {}
    for place, (request, allowed) in enumerate(queue):
        if portions := choose(rooms, request, allowed):
            rooms = [room.after(portions) for room in rooms]
            kept |= {portion.uuid: place for portion in portions if portion.whole}
            continue
        wanted = [
            (room, it) for room in rooms if room.gpu.uuid in allowed and (it := portion_of(room.gpu, request))
        ]
        wanted.sort(key=lambda pair: _lacking(*pair))
        kept |= {room.gpu.uuid: place for room, _ in wanted[: request.count]}
        rooms = [room for room in rooms if room.gpu.uuid not in kept]
    return rooms, kept


def _lacking(room: Room, portion: Portion) -> tuple[int, ...]:
    """Memory that is in use outside tacho comes first, since nothing says that it will ever be given back."""
    is_blocked = not Room(room.gpu, outside=room.outside).holds(portion)
    memory, compute = (
        (portion.memory or 0) - (room.memory_left or 0),
        (portion.compute or 0) - room.compute_left,
    )
    return is_blocked, max(0, memory), max(0, compute), room.gpu.index


def _preference(room: Room, request: Request) -> tuple[int, ...]:
    is_a_slice = request.is_whole and room.gpu.mig_parent is not None
    return (is_a_slice, room.is_free, room.memory_left or 0, room.compute_left)
