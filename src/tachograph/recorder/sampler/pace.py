"""How long to wait for the next sample."""

from __future__ import annotations

from tachograph.common.token_bucket import TokenBucket
from tachograph.common.units import MIB
from tachograph.record.tables import Cgroup, Host, JobTotals, Sample, Shm

_FASTEST_SECONDS, _FAST_SECONDS, _NEAR_LIMIT_SECONDS = 0.1, 0.25, 0.5
# Many jobs fail in their first moments.
_FASTEST_UNTIL_SECONDS, _FAST_UNTIL_SECONDS = 5, 30
# Extra samples are rate-limited, or a job that always looks eventful would cost ten times as much.
_MAX_EXTRA_SAMPLES, _EXTRA_SAMPLES_PER_SECOND = 600, 0.1
_RESERVED_EXTRA_SAMPLES = 300  # for the last seconds before a limit is reached
_MAX_CORE_SHARE = 0.03
_IMMINENT_INTERVALS = 3  # a limit is about to be reached if it is fewer intervals away
# A change is fast if one second brings this share of the limit, or both this share of the use and this size.
_FAST_CHANGE_SHARE, _FAST_CHANGE_BYTES = 1 / 20, 64 * MIB
_NEAR_LIMIT_SHARE = 1 / 10  # of the limit, that is left


class Pace:
    """Chooses the sampling interval: shorter at the start, while memory moves fast, and near a limit."""

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._extra = TokenBucket(_EXTRA_SAMPLES_PER_SECOND, _MAX_EXTRA_SAMPLES)
        self._previous: Sample | None = None

    def after(self, sample: Sample, cost_seconds: float) -> float:
        """The seconds to wait after this sample, which took `cost_seconds` of CPU."""
        previous, self._previous = self._previous or sample, sample
        seconds = sample.time - previous.time
        credit = self._extra.left(sample.time)
        wanted = self._interval
        if sample.time < _FAST_UNTIL_SECONDS:
            wanted = _FASTEST_SECONDS if sample.time < _FASTEST_UNTIL_SECONDS else _FAST_SECONDS
        for (used, room), (used_before, _) in zip(_usage_and_room(sample), _usage_and_room(previous)):
            if used is not None and used_before is not None and room is not None and seconds > 0:
                wanted = min(wanted, self._wanted_for((used - used_before) / seconds, used, room, credit))
        wait = min(self._interval, max(wanted, cost_seconds / _MAX_CORE_SHARE))
        self._extra.spend(1 - wait / self._interval)
        return wait

    def _wanted_for(self, rate: float, used: int, room: int, credit: float) -> float:
        if credit > 0 and rate > 0 and room < rate * _IMMINENT_INTERVALS * self._interval:
            return _FASTEST_SECONDS
        if credit > _RESERVED_EXTRA_SAMPLES:
            limit = used + room
            if abs(rate) > min(
                max(_FAST_CHANGE_BYTES, used * _FAST_CHANGE_SHARE), limit * _FAST_CHANGE_SHARE
            ):
                return _FAST_SECONDS
            if room < limit * _NEAR_LIMIT_SHARE:
                return _NEAR_LIMIT_SECONDS
        return self._interval


def _usage_and_room(sample: Sample) -> list[tuple[int | None, int | None]]:
    """What is used and what is left, of each thing that a job can fill."""
    cgroup, shm = sample.row(Cgroup), sample.row(Shm)
    return [
        (sample.row(JobTotals).memory, sample.row(Host).memory_available),
        (cgroup.memory_held, _left(cgroup.memory_max, cgroup.memory_held)),
        (shm.used, _left(shm.total, shm.used)),
    ]


def _left(total: int | None, used: int | None) -> int | None:
    return None if total is None or used is None else total - used
