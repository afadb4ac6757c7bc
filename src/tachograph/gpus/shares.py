"""Taking a share.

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
from tachograph.common.units import format_duration
from tachograph.gpus import allocator, faults, inventory, ledger, mps, nesting, occupancy, refusals
from tachograph.gpus.grant import GpusBusy, Grant, Portion, Request
from tachograph.gpus.ledger import CLAIMING, HELD, WAITING, Booking, LedgerEntry
from tachograph.gpus.nvml import NoGpus, Nvml
from tachograph.gpus.visible import visible

_POLL_SECONDS = 0.4
_SETTLING_SECONDS = 2
_NOTHING = Grant(())


class Share:
    """Held until `release`, or until this process and those given to `follow` have all ended."""

    def __init__(self, claim: Booking, grant: Grant, nvml: Nvml, enclosing: Grant) -> None:
        self.grant = grant
        self.enclosing = enclosing  # of the job that this process is part of
        self.nvml = nvml
        self._claim = claim

    def follow(self, pid: int) -> None:
        """The GPU memory of this process and its descendants counts as the share's."""
        self._claim.follow(pid)

    def refresh(self) -> None:
        """Call it now and then, to outlast a cleaning of the folder."""
        self._claim.refresh()

    def release(self) -> None:
        self._claim.release()
        if self.grant.mps_pipe:
            mps.stop_if_unused()


def take(
    request: Request,
    name: str,
    run_id: str,
    env: Mapping[str, str],
    on_queued: Callable[[str], None] = lambda why: None,
    pause: Callable[[float], None] = time.sleep,
    claim: Booking | None = None,
    is_attached: bool = False,
) -> Share:
    """Raises NoRoom where waiting could help. `env` is the job's. `pause` may raise, to end a wait.

    `is_attached` says that the caller waits for the job, so a share that the caller holds will not come free.
    """
    claim = claim or Booking(request, name, run_id)
    try:
        try:
            nvml = Nvml()
        except (NoGpus, OSError) as reason:
            raise TachoError(f"no GPU can be given here: {reason}. See `tacho doctor`.") from None
        if request.mps:
            mps.check_installed()
        taker = _Taker(request, claim, nvml, env, is_attached)
        portions = taker.take(on_queued, pause)
        grant = mps.arrange(Grant(portions), taker.gpus, request.mps, env, partial(claim.publish, HELD))
    except BaseException:
        claim.release()
        raise
    enclosing = (Grant(entry.portions, entry.mps_pipe) for entry in taker.enclosing())
    return Share(claim, grant, nvml, next(enclosing, _NOTHING))


class _Taker:
    def __init__(
        self, request: Request, claim: Booking, nvml: Nvml, env: Mapping[str, str], is_attached: bool
    ) -> None:
        self._request = request
        self._claim = claim
        self._nvml = nvml
        self._env = env
        self._is_attached = is_attached

    def take(self, on_queued: Callable[[str], None], pause: Callable[[float], None]) -> tuple[Portion, ...]:
        request, is_queued, began = self._request, False, ledger.now()
        while True:
            self._look()
            portions = self._choose()
            if portions and self._claim_stands(portions):
                return portions
            if self._is_attached and not is_queued:
                refusals.check_possible_inside(request, self._allowed, self.enclosing())
            self._claim.publish(WAITING if request.wait else CLAIMING, _NOTHING, allowed=self._uuids)
            waited = ledger.now() - began
            # Room that someone has only claimed may be free again in a moment.
            is_unsettled = any(entry.stage == CLAIMING and entry.portions for entry in self._others)
            if portions or (is_unsettled and waited < _SETTLING_SECONDS):
                pause(0.001 + os.urandom(1)[0] / 256 * min(0.005 + waited, _POLL_SECONDS))
            elif waited >= (request.wait or 0):
                after = f" after {format_duration(waited)}" if request.wait else ""
                advice = "" if request.wait else "\nQueue for it with --wait 2h, or ask for less."
                raise GpusBusy(f"no room for {request.label}{after}:{self._obstacles()}{advice}")
            else:
                if not is_queued:
                    is_queued = True
                    longest = format_duration(request.wait or 0)
                    on_queued(f"waiting up to {longest} for {request.label}:{self._obstacles()}")
                pause(_POLL_SECONDS)
            with suppress(OSError):
                self._claim.refresh()

    def enclosing(self) -> list[LedgerEntry]:
        return nesting.enclosing(self._others)

    def _look(self) -> None:
        self.gpus = inventory.read(self._nvml, faults.noted())
        self._allowed = visible(self.gpus, self._env)
        self._uuids = [gpu.uuid for gpu in self._allowed]
        refusals.check_possible(self._request, self.gpus, self._allowed, self._env)
        self._read_ledger()

    def _read_ledger(self) -> None:
        self._others = [entry for entry in ledger.entries() if entry.path != self._claim.path]

    def _room(self, gpu: inventory.GpuInfo) -> allocator.Room:
        return occupancy.room(gpu, occupancy.holdings(gpu, self._others))

    def _ahead(self) -> list[LedgerEntry]:
        return [each for each in self._others if each.stage == WAITING and each.arrived < self._claim.arrived]

    def _choose(self) -> tuple[Portion, ...] | None:
        if self._mps_rival():
            return None
        queue = [(entry.request, entry.allowed) for entry in self._ahead()]
        rooms = allocator.behind([self._room(gpu) for gpu in self.gpus], queue)
        return allocator.choose(rooms, self._request, self._uuids)

    def _claim_stands(self, portions: tuple[Portion, ...]) -> bool:
        gpus = {gpu.uuid: gpu for gpu in self._allowed}
        outside = {each.uuid: self._room(gpus[each.uuid]).outside for each in portions}
        self._claim.publish(CLAIMING, Grant(portions), allowed=[], outside=outside)
        self._read_ledger()
        return not self._mps_rival() and all(self._room(gpus[each.uuid]).holds(each) for each in portions)

    def _mps_rival(self) -> LedgerEntry | None:
        """MPS serves one user at a time, and would leave our job hanging."""
        rivals = (
            entry
            for entry in (self._others if self._request.mps else ())
            if entry.uid != os.geteuid() and entry.portions and (entry.request.mps or entry.mps_pipe)
        )
        return next(rivals, None)

    def _obstacles(self) -> str:
        if rival := self._mps_rival():
            return (
                f"\n  MPS serves one user at a time, and {rival.user}'s {rival.name} has it. Leave out --mps."
            )
        ahead = [entry for entry in self._ahead() if set(entry.allowed) & set(self._uuids)]
        return refusals.who_holds_what(self._allowed, self._others, ahead)
