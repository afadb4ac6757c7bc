"""Since when every main thread has been waiting in one place."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from tachograph.analysis import thresholds
from tachograph.analysis.time.activity import Activity, activity_of, awaits_requests
from tachograph.record import stacks
from tachograph.record.frames import Frame, Stack, is_launcher, own_frame
from tachograph.record.stacks import Wait

_MAX_AWAY = 3  # more samples elsewhere than at home. A thread that polls is caught at its test now and then.
_TERMINALS = "/dev/pts/", "/dev/tty"


class StackTraits(NamedTuple):
    """All that is kept of a stack, once it has been written."""

    number: int  # in the record
    activity: Activity
    awaits_requests: bool
    line: Frame | None

    @classmethod
    def of(cls, number: int, stack: Stack) -> StackTraits:
        return cls(number, activity_of(stack), awaits_requests(stack), own_frame(stack))


class Still(NamedTuple):
    """Main threads that do not move."""

    since: float
    spinning: int  # how many of them wait on a core, as CUDA and MPI do
    lines: list[Frame]


@dataclass
class _Home:
    stack: StackTraits
    since_ms: int
    away: int = _MAX_AWAY - 1
    spins: bool = False
    is_deliberate: bool = False


class Stillness:
    """One thread feeds it, and any may read `still`."""

    def __init__(self) -> None:
        self.still: Still | None = None  # None with no Python thread, or while one is meant to wait
        self._homes: dict[int, _Home] = {}

    def see(self, thread: int, stack: StackTraits, wait: Wait | None, asleep_ms: int, time_ms: int) -> None:
        home = self._homes.get(thread)
        is_waiting = wait is not None or stack.activity in (Activity.PEERS, Activity.SYNCING)
        if home and home.stack.number == stack.number and is_waiting:
            home.away, home.spins = max(0, home.away - 1), wait is None
            home.is_deliberate = stack.awaits_requests or _is_deliberate(wait, asleep_ms)
        elif home and home.away + 1 < _MAX_AWAY:
            home.away += 1
        else:
            self._homes[thread] = _Home(stack, time_ms)

    def forget(self, thread: int) -> None:
        self._homes.pop(thread, None)

    def publish(self) -> None:
        homes = self._homes.values()
        is_awaited = any(home.stack.activity is Activity.PEERS for home in homes)
        if not homes or (any(home.is_deliberate for home in homes) and not is_awaited):
            self.still = None
            return
        # The likeliest to be at fault come first, and a launcher is left out.
        ordered = sorted(homes, key=lambda it: it.stack.activity in (Activity.PEERS, Activity.BACKWARD))
        lines = list(
            dict.fromkeys(it.stack.line for it in ordered if it.stack.line and not is_launcher(it.stack.line))
        )
        self.still = Still(max(it.since_ms for it in homes) / 1000, sum(it.spins for it in homes), lines)


def _is_deliberate(wait: Wait | None, asleep_ms: int) -> bool:
    if wait and wait.kind == stacks.TIMER:
        return asleep_ms >= 1000 * thresholds.DELIBERATE_SLEEP_SECONDS
    return bool(wait and wait.on and wait.on.startswith(_TERMINALS))
