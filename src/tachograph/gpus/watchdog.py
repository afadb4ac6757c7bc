"""Decides when a job has stayed over its share. Its caller finds the job's pids, and does the stopping."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from tachograph.common.errors import TachoError
from tachograph.common.units import format_duration, format_size, parse_duration
from tachograph.gpus import pids
from tachograph.gpus.grant import Grant

GRACE_SECONDS = 10.0

_REPEATED_WARNING_SECONDS = 300


class Breach(NamedTuple):
    """A job's use of one GPU beyond its share."""

    uuid: str
    used: int
    share: int
    grace: float
    must_stop: bool

    @property
    def text(self) -> str:
        used, share = format_size(self.used), format_size(self.share)
        over = f"the job holds {used} of {self.uuid}, over its share of {share}"
        grace = format_duration(self.grace)
        if self.must_stop:
            return f"{over}, and has done so for {grace}: stopping it"
        return f"{over}. It will be stopped if that lasts {grace}."


def grace_in(env: Mapping[str, str]) -> float:
    """The seconds for which a job with this environment may stay over its share."""
    try:
        return parse_duration(env["TACHO_GPU_GRACE"]) if env.get("TACHO_GPU_GRACE") else GRACE_SECONDS
    except TachoError as error:
        raise TachoError(f"TACHO_GPU_GRACE: {error}") from None


def memory_of(job: Collection[int], by_pid: Mapping[int, int | None] | None) -> int | None:
    """What the job's processes hold of one GPU. None where that would be a guess."""
    if by_pid is None or not pids.are_ours(by_pid):
        return None
    sizes = [size for pid, size in by_pid.items() if pid in job]
    return None if None in sizes else sum(filter(None, sizes))


class Watchdog:
    """Tracks how long a job has been over its share of each GPU."""

    def __init__(self, grant: Grant, grace: float) -> None:
        self._shares = {part.uuid: part.memory for part in grant.parts if part.memory}
        self._grace = grace
        self._over_since: dict[str, float] = {}
        self._warned_at: dict[str, float] = {}

    def is_over(self, uuid: str, used: int | None) -> bool:
        return uuid in self._shares and (used or 0) > self._shares[uuid]

    def check(self, now: float, used: Mapping[str, int | None]) -> list[Breach]:
        """What to tell or do now. `used` is by UUID; a reading that is unknown starts the grace afresh."""
        breaches = []
        for uuid, share in self._shares.items():
            amount = used.get(uuid)
            if amount is None or amount <= share:
                self._over_since.pop(uuid, None)
            elif uuid in self._over_since:
                if now - self._over_since[uuid] >= self._grace:
                    breaches.append(Breach(uuid, amount, share, self._grace, must_stop=True))
            else:
                self._over_since[uuid] = now
                if uuid not in self._warned_at or now - self._warned_at[uuid] >= _REPEATED_WARNING_SECONDS:
                    self._warned_at[uuid] = now
                    breaches.append(Breach(uuid, amount, share, self._grace, must_stop=False))
        return breaches
