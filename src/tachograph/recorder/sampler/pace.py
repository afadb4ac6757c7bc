"""How long to wait for the next sample."""

from __future__ import annotations

from tachograph.common.token_bucket import TokenBucket
from tachograph.common.units import MIB
from tachograph.record.tables import Cgroup, Host, JobTotals, Sample, Shm

_FASTEST, _FAST, _BRISK = 0.1, 0.25, 0.5
# Extra samples are rationed, or a job that always looks eventful would cost ten times as much.
_MOST_CREDIT = 600
_CREDIT_PER_SECOND = 0.1
_KEPT_FOR_THE_LIMIT = 300
_MOST_CORE_SHARE = 0.03


class Pace:
    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._extra = TokenBucket(_CREDIT_PER_SECOND, _MOST_CREDIT)
        self._previous: Sample | None = None

    def after(self, sample: Sample, cost_seconds: float) -> float:
        previous, self._previous = self._previous or sample, sample
        seconds = sample.time - previous.time
        credit = self._extra.left(sample.time)
        wanted = _FASTEST if sample.time < 5 else _FAST if sample.time < 30 else self._interval
        for (used, room), (used_before, _) in zip(_fillings(sample), _fillings(previous)):
            if used is not None and used_before is not None and room is not None and seconds > 0:
                wanted = min(wanted, self._wanted_for((used - used_before) / seconds, used, room, credit))
        wait = min(self._interval, max(wanted, cost_seconds / _MOST_CORE_SHARE))
        self._extra.spend(1 - wait / self._interval)
        return wait

    def _wanted_for(self, rate: float, used: int, room: int, credit: float) -> float:
        if credit > 0 and rate > 0 and room < rate * 3 * self._interval:
            return _FASTEST
        if credit > _KEPT_FOR_THE_LIMIT:
            if abs(rate) > min(max(64 * MIB, used / 20), (used + room) / 20):
                return _FAST
            if room < (used + room) / 10:
                return _BRISK
        return self._interval


def _fillings(sample: Sample) -> list[tuple[int | None, int | None]]:
    """What is used and what is left, of each thing that a job can fill."""
    cgroup, shm = sample.row(Cgroup), sample.row(Shm)
    return [
        (sample.row(JobTotals).memory, sample.row(Host).memory_available),
        (cgroup.memory_held, _left(cgroup.memory_max, cgroup.memory_held)),
        (shm.used, _left(shm.total, shm.used)),
    ]


def _left(total: int | None, used: int | None) -> int | None:
    return None if total is None or used is None else total - used
