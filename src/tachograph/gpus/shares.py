"""Takes a share, or says why a request gets none.

There is no lock over the ledger, for a suspended process to hold for ever. A request writes down its
choice and then reads everyone's. Of two that clash, the later to write is sure to see the other, and
whoever sees a clash withdraws and tries again.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from tachograph.common.errors import TachoError
from tachograph.common.units import MIB, counted, format_duration, format_size, size_flag
from tachograph.gpus import faults, inventory, ledger, mps, occupancy
from tachograph.gpus.allocator import IDLE_BYTES, Room, behind, choose, portion_of
from tachograph.gpus.grant import GpusBusy, Grant, Portion, Request
from tachograph.gpus.inventory import GpuInfo
from tachograph.gpus.ledger import CLAIMING, HELD, WAITING, Booking, LedgerEntry
from tachograph.gpus.nvml import NoGpus, Nvml
from tachograph.gpus.visible import VARIABLE, numbers_of, visible

AVOID_VARIABLE = "TACHO_GPU_AVOID"  # UUIDs

_POLL_SECONDS = 0.4
_SETTLING_SECONDS = 2  # room that someone has only claimed may be free again in a moment
# After a clash the pause is random, within a range that grows with the wait.
_MIN_BACKOFF_SECONDS, _MIN_BACKOFF_RANGE_SECONDS = 0.001, 0.005
_NOTHING = Grant(())


class Share:
    """A granted share.

    It is held until `release`, or until this process and those followed have all ended.
    """

    def __init__(
        self, booking: Booking, grant: Grant, nvml: Nvml, enclosing: Grant, gpus: list[GpuInfo]
    ) -> None:
        self.grant = grant
        self.numbers = numbers_of([portion.uuid for portion in grant.gpus], gpus)
        self.enclosing = enclosing  # of the job that this process is part of
        self.nvml = nvml
        self._booking = booking

    def follow(self, pid: int) -> None:
        """Counts the GPU memory of this process and its descendants as the share's."""
        self._booking.follow(pid)

    def refresh(self) -> None:
        """Renews the share's file. Call it now and then, to outlast a cleaning of the folder."""
        self._booking.refresh()

    def release(self) -> None:
        self._booking.release()
        if self.grant.mps_pipe:
            mps.stop_if_unused()


def take(
    request: Request,
    name: str,
    run_id: str,
    env: Mapping[str, str],
    on_queued: Callable[[str], None] = lambda why: None,
    pause: Callable[[float], None] = time.sleep,
    booking: Booking | None = None,
    is_attached: bool = False,
) -> Share:
    """Takes a share, waiting as long as the request allows. Raises GpusBusy where waiting longer could help.

    `env` is the job's. `pause` may raise, to end a wait. `is_attached` says that the caller waits for the
    job, so a share that the caller holds will not come free.
    """
    booking = booking or Booking(request, name, run_id)
    try:
        try:
            nvml = Nvml()
        except (NoGpus, OSError) as reason:
            raise TachoError(f"no GPU can be given here: {reason}. See `tacho doctor`.") from None
        if request.mps:
            mps.check_installed()
        requester = _Requester(request, booking, nvml, env, is_attached)
        portions = requester.take(on_queued, pause)
        grant = mps.arrange(Grant(portions), requester.gpus, request.mps, env, partial(booking.publish, HELD))
    except BaseException:
        booking.release()
        raise
    enclosing = (Grant(entry.portions, entry.mps_pipe) for entry in requester.enclosing())
    return Share(booking, grant, nvml, next(enclosing, _NOTHING), requester.gpus)


class _Requester:
    """One request's attempts to get its portions."""

    def __init__(
        self, request: Request, booking: Booking, nvml: Nvml, env: Mapping[str, str], is_attached: bool
    ) -> None:
        self._request = request
        self._booking = booking
        self._nvml = nvml
        self._env = env
        self._is_attached = is_attached

    def take(self, on_queued: Callable[[str], None], pause: Callable[[float], None]) -> tuple[Portion, ...]:
        request, is_queued, began = self._request, False, ledger.now()
        while True:
            self._read_gpus()
            portions = self._choose()
            if portions and self._try_claim(portions):
                return portions
            if self._is_attached and not is_queued:
                _check_possible_inside(request, self._allowed, self.enclosing())
            self._booking.publish(WAITING if request.wait else CLAIMING, _NOTHING, allowed=self._uuids)
            waited = ledger.now() - began
            is_unsettled = any(entry.stage == CLAIMING and entry.portions for entry in self._others)
            if portions or (is_unsettled and waited < _SETTLING_SECONDS):
                spread = min(_MIN_BACKOFF_RANGE_SECONDS + waited, _POLL_SECONDS)
                pause(_MIN_BACKOFF_SECONDS + os.urandom(1)[0] / 256 * spread)
            elif waited >= (request.wait or 0):
                after = f" after {format_duration(waited)}" if request.wait else ""
                advice = "" if request.wait else "\nQueue for it with --wait 2h, or ask for less."
                raise GpusBusy(f"no room for {request.label}{after}:{self._why_no_room()}{advice}")
            else:
                if not is_queued:
                    is_queued = True
                    max_wait = format_duration(request.wait or 0)
                    on_queued(f"waiting up to {max_wait} for {request.label}:{self._why_no_room()}")
                pause(_POLL_SECONDS)
            with suppress(OSError):
                self._booking.refresh()

    def enclosing(self) -> list[LedgerEntry]:
        return ledger.enclosing(self._others)

    def _read_gpus(self) -> None:
        avoided = dict.fromkeys(
            self._env.get(AVOID_VARIABLE, "").split(","), "an earlier attempt failed on it"
        )
        self.gpus = inventory.read(self._nvml, avoided | faults.noted(self._nvml))
        self._allowed = visible(self.gpus, self._env)
        self._uuids = [gpu.uuid for gpu in self._allowed]
        _check_possible(self._request, self.gpus, self._allowed, self._env)
        self._read_ledger()

    def _read_ledger(self) -> None:
        self._others = [entry for entry in ledger.entries() if entry.path != self._booking.path]

    def _room(self, gpu: GpuInfo) -> Room:
        return occupancy.room(gpu, occupancy.holdings(gpu, self._others))

    def _ahead(self) -> list[LedgerEntry]:
        return [
            each for each in self._others if each.stage == WAITING and each.arrived < self._booking.arrived
        ]

    def _choose(self) -> tuple[Portion, ...] | None:
        if self._mps_rival():
            return None
        return choose(self._behind_the_queue()[0], self._request, self._uuids)

    def _behind_the_queue(self) -> tuple[list[Room], dict[str, LedgerEntry]]:
        ahead = self._ahead()
        rooms, kept = behind(
            [self._room(gpu) for gpu in self.gpus], [(it.request, it.allowed) for it in ahead]
        )
        return rooms, {uuid: ahead[place] for uuid, place in kept.items()}

    def _try_claim(self, portions: tuple[Portion, ...]) -> bool:
        """Publishes the choice, and returns whether it still fits beside everyone else's."""
        gpus = {gpu.uuid: gpu for gpu in self._allowed}
        outside = {each.uuid: self._room(gpus[each.uuid]).outside for each in portions}
        self._booking.publish(CLAIMING, Grant(portions), allowed=[], outside=outside)
        self._read_ledger()
        return not self._mps_rival() and all(self._room(gpus[each.uuid]).holds(each) for each in portions)

    def _mps_rival(self) -> LedgerEntry | None:
        """Another user's share that has MPS. MPS serves one user at a time, and our job would hang."""
        rivals = (
            entry
            for entry in (self._others if self._request.mps else ())
            if entry.uid != os.geteuid() and entry.portions and (entry.request.mps or entry.mps_pipe)
        )
        return next(rivals, None)

    def _why_no_room(self) -> str:
        if rival := self._mps_rival():
            return (
                f"\n  MPS serves one user at a time, and {rival.user}'s {rival.name} has it. Leave out --mps."
            )
        ahead = [entry for entry in self._ahead() if set(entry.allowed) & set(self._uuids)]
        return _who_holds_what(self._allowed, self._others, ahead, self._behind_the_queue()[1])


def _check_possible(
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
        max_memory = sorted(sizes)[-request.count] // MIB * MIB
        reasons.append(
            f"the most that --gpu-memory can be is {size_flag(max_memory)}"
            if max_memory
            else "the driver does not say how much memory there is, so GPUs are given only whole"
        )
    raise TachoError(f"{request.label} can never fit here: {'; '.join(reasons)}. See `tacho gpus`.")


def _check_possible_inside(request: Request, allowed: list[GpuInfo], enclosing: list[LedgerEntry]) -> None:
    """Raises if the jobs that are waiting for this run hold what it needs."""
    held = [portion for entry in enclosing for portion in entry.portions]
    rooms = [Room(gpu).after(held) for gpu in allowed]
    if held and not choose(rooms, request, [gpu.uuid for gpu in allowed]):
        raise TachoError(
            f"{request.label} can never fit inside {enclosing[0].name}, the run that started this one, which "
            "holds what it needs. Leave out the GPU flags here, to use that run's share, or there."
        )


def _who_holds_what(
    allowed: list[GpuInfo], entries: list[LedgerEntry], ahead: list[LedgerEntry], kept: dict[str, LedgerEntry]
) -> str:
    """Each GPU's users and the queue, as indented lines that each begin with a line break."""
    lines = []
    for gpu in allowed:
        held = occupancy.holdings(gpu, entries)
        room = occupancy.room(gpu, held)
        users = [f"{entry.user}'s {entry.name} holds {portion.label}" for entry, portion, _ in held]
        if room.outside > IDLE_BYTES:
            is_known = all(holding.used is not None for holding in held)
            whose = "outside tacho" if is_known else "by processes that cannot be matched to a share"
            users.append(f"{format_size(room.outside)} is in use {whose}")
        if room.excess:
            users.append(f"jobs are {format_size(room.excess)} over their shares")
        left = f"{format_size(room.memory_left or 0)} and {room.compute_left}% compute left"
        if waiter := kept.get(gpu.uuid):
            left += f", but kept for {waiter.user}'s {waiter.name}, which is waiting"
        lines.append(f"{gpu.label}: " + "; ".join([f"faulty, as {gpu.fault}" if gpu.fault else left, *users]))
    lines += [
        f"Ahead in the queue: {entry.user}'s {entry.name}, for {entry.request.label}" for entry in ahead
    ]
    return "".join(f"\n  {line}" for line in lines)
