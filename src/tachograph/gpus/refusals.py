"""Why a request gets nothing."""

from __future__ import annotations

from collections.abc import Mapping

from tachograph.common.errors import TachoError
from tachograph.common.units import MIB, counted, format_size, size_flag
from tachograph.gpus import occupancy
from tachograph.gpus.allocator import IDLE_BYTES, Room, choose, portion_of
from tachograph.gpus.grant import Request
from tachograph.gpus.inventory import GpuInfo
from tachograph.gpus.ledger import LedgerEntry
from tachograph.gpus.visible import VARIABLE


def check_possible(
    request: Request, gpus: list[GpuInfo], allowed: list[GpuInfo], env: Mapping[str, str]
) -> None:
    """Raises unless the request would fit once every other job had gone."""
    if sum(portion_of(gpu, request) is not None for gpu in allowed) >= request.count:
        return
    reasons = [f"this machine has {counted(len(gpus), 'GPU')}"]
    if len(allowed) < len(gpus):
        reasons.append(f"{VARIABLE}={env[VARIABLE]!r} leaves {len(allowed)}")
    reasons += [f"{gpu.label} is faulty, as {gpu.fault}" for gpu in allowed if gpu.fault]
    reasons += [f"{gpu.label} prohibits compute" for gpu in allowed if gpu.compute_mode == "prohibited"]
    sizes = [gpu.memory_capacity or 0 for gpu in allowed if portion_of(gpu, Request())]
    if len(sizes) >= request.count:
        most = sorted(sizes)[-request.count] // MIB * MIB
        reasons.append(
            f"the most that --gpu-memory can be is {size_flag(most)}"
            if most
            else "the driver does not say how much memory there is, so GPUs are given only whole"
        )
    raise TachoError(f"{request.label} can never fit here: {'; '.join(reasons)}. See `tacho gpus`.")


def check_possible_inside(request: Request, allowed: list[GpuInfo], enclosing: list[LedgerEntry]) -> None:
    """Raises if the jobs that are waiting for this run hold what it needs."""
    held = [portion for entry in enclosing for portion in entry.portions]
    rooms = [Room(gpu).after(held) for gpu in allowed]
    if held and not choose(rooms, request, [gpu.uuid for gpu in allowed]):
        raise TachoError(
            f"{request.label} can never fit inside {enclosing[0].name}, the run that started this one, which "
            "holds what it needs. Leave out the GPU flags here, to use that run's share, or there."
        )


def who_holds_what(allowed: list[GpuInfo], entries: list[LedgerEntry], ahead: list[LedgerEntry]) -> str:
    """Indented lines, each begun by a line break."""
    lines = []
    for gpu in allowed:
        held = occupancy.holdings(gpu, entries)
        room = occupancy.room(gpu, held)
        takers = [f"{entry.user}'s {entry.name} holds {portion.label}" for entry, portion, _ in held]
        if room.outside > IDLE_BYTES:
            is_known = all(holding.used is not None for holding in held)
            whose = "outside tacho" if is_known else "by processes that cannot be matched to a share"
            takers.append(f"{format_size(room.outside)} is in use {whose}")
        if room.excess:
            takers.append(f"jobs are {format_size(room.excess)} over their shares")
        left = f"{format_size(room.memory_left or 0)} and {room.compute_left}% compute left"
        lines.append(
            f"{gpu.label}: " + "; ".join([f"faulty, as {gpu.fault}" if gpu.fault else left, *takers])
        )
    lines += [
        f"Ahead in the queue: {entry.user}'s {entry.name}, for {entry.request.label}" for entry in ahead
    ]
    return "".join(f"\n  {line}" for line in lines)
