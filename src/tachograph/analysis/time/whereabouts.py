"""Where each main thread was at one moment, and what it was waiting for."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from enum import IntEnum

from tachograph.analysis import thresholds
from tachograph.analysis.node import NodeModel
from tachograph.analysis.run import RunModel
from tachograph.analysis.series import increase
from tachograph.analysis.time.activity import Activity, activity_of
from tachograph.analysis.time.mains import Main, mains_by_node
from tachograph.record import stacks
from tachograph.record.collectives import POINT_TO_POINT, Collective
from tachograph.record.frames import Frame, Stack, frame_to_name, own_frame
from tachograph.record.stacks import Position, Spent
from tachograph.record.tables import Process


class Stance(IntEnum):
    """How a rank stood. The lowest is the likeliest to be what the others wait for."""

    ENDED = 0
    BLOCKED = 1  # asleep, and not for its peers
    POLLING = 2
    WORKING = 3  # or spinning, which looks the same
    WAITING = 4  # for its peers


@dataclass(frozen=True)
class Whereabouts:
    """One main thread. Times are its node's."""

    main: Main
    time: float
    stance: Stance
    stack: Stack = ()
    activity: Activity = Activity.OTHER
    wait: stacks.Wait | None = None
    since: float | None = None  # it had kept to this part of the code
    calls: tuple[Collective, ...] = ()  # its last, oldest first

    @property
    def line(self) -> Frame | None:
        return frame_to_name(self.stack)

    @property
    def begun(self) -> int:
        return self.calls[-1].number if self.calls else 0

    @property
    def collective(self) -> Collective | None:
        """The one that it is in. A rank that has gone on from its last call only waits for some result."""
        last = self.calls[-1] if self.calls and self.stance is Stance.WAITING else None
        is_here = last and (
            own_frame(last.site.stack) == own_frame(self.stack) or self.activity is Activity.BACKWARD
        )
        return last if is_here else None

    def call(self, number: int) -> Collective | None:
        collectives = (it for it in self.calls if it.site.operation not in POINT_TO_POINT)
        return next((it for it in collectives if it.number == number), None)


def whereabouts(
    run: RunModel, common_time: float, window: float, only: NodeModel | None = None
) -> list[Whereabouts]:
    """Of each rank's latest process, judged by the `window` seconds before that moment."""
    found: dict[object, Whereabouts] = {}
    for node, mains in mains_by_node(run).items():
        if only and node is not only:
            continue
        history, time = node.recording.stacks, run.time_on(node, common_time)
        seen = min(time, history.end or 0)
        spent = history.total(seen - window, seen).spent
        positions = history.at(seen)
        states = node.recording.collectives.between(seen, seen + thresholds.COLLECTIVES_LAG_SECONDS)
        for main in sorted(mains, key=lambda it: it.process.started):
            if main.process.started > time or (main.rank is None and not main.is_alive_at(seen)):
                continue
            stored = {
                call
                for it in states
                if main.process.id in it.ranks
                for call in it.ranks[main.process.id].calls
            }
            calls = tuple(sorted((it for it in stored if it.time <= time), key=lambda it: it.time))
            position = next((it for it in positions if main.owns(it.thread)), None)
            own = [it for it in spent if main.owns(it.thread) and it.stack]
            if not main.is_alive_at(max(time - node.interval, main.process.started)):
                where = Whereabouts(main, time, Stance.ENDED, calls=calls)
            elif position and own:
                where = _of_a_living(main, seen, window, position, own, calls)
            else:
                continue
            found[main if main.rank is None else main.rank] = where
    return list(found.values())


def groups(found: list[Whereabouts]) -> list[list[Whereabouts]]:
    """Those in one place together, with the odd ones first."""
    grouped: dict[object, list[Whereabouts]] = {}
    for it in sorted(found, key=lambda it: it.main.rank or 0):
        # In different subgroups, ranks count differently.
        number = it.begun if are_comparable(found[:1]) else None
        operation = it.collective.site.operation if it.collective else None
        grouped.setdefault((it.stance, it.line and it.line[:3], operation, number), []).append(it)
    return sorted(
        grouped.values(),
        key=lambda it: (it[0].stance, it[0].begun if are_comparable(found[:1]) else 0, len(it)),
    )


def are_comparable(found: list[Whereabouts]) -> bool:
    """Whether one number means the same collective on every rank."""
    return all(it.main.group and not it.main.group.has_subgroups for it in found)


def _of_a_living(
    main: Main,
    time: float,
    window: float,
    position: Position,
    spent: list[Spent],
    calls: tuple[Collective, ...],
) -> Whereabouts:
    if position.asleep_since is not None and time - position.asleep_since >= thresholds.BLOCKED_SECONDS:
        activity = activity_of(position.stack)
        stance = Stance.WAITING if main.waits_for_peers(activity, stacks.SLEPT) else Stance.BLOCKED
        return Whereabouts(main, time, stance, position.stack, activity, position.wait, position.since, calls)
    # What it has done for the last seconds counts for more than how the window began.
    if time - position.since >= thresholds.BLOCKED_SECONDS:
        spent = [it for it in spent if it.stack == position.stack] or spent
    usual = max(spent, key=lambda it: it.seconds)
    total, activity = sum(it.seconds for it in spent), activity_of(usual.stack)
    waited = sum(it.seconds for it in spent if main.waits_for_peers(activity_of(it.stack), it.state))
    # A loop around the whole program says nothing of how long it has been here.
    loop = main.node.recording.stacks.loop(position.thread, time, window)
    since = loop.since if loop and loop.callers else None
    if waited >= thresholds.WHEREABOUTS_SHARE * total:
        return Whereabouts(
            main, time, Stance.WAITING, usual.stack, activity, usual.wait, position.since, calls
        )
    if _only_polls(main, spent, time - window, time):
        return Whereabouts(main, time, Stance.POLLING, usual.stack, activity, usual.wait, since, calls)
    return Whereabouts(
        main, time, Stance.WORKING, _common(spent) or usual.stack, activity, None, since, calls
    )


def _only_polls(main: Main, spent: list[Spent], start: float, end: float) -> bool:
    """Whether it ran for next to nothing, beside how long it slept. Waiting for a core is neither."""
    ran, slept = (
        sum(it.seconds for it in spent if it.state == state) for state in (stacks.RAN, stacks.SLEPT)
    )
    # A stack that catches it awake by chance stands for far longer than the kernel says that it ran.
    first, last = main.node.at(start), main.node.after(end) or main.node.at(end)
    used_ms = increase(*(it.rows(Process).get(main.process.id, Process()).cpu_ms for it in (first, last)))
    if used_ms is not None and last.time > first.time:
        ran = min(ran, used_ms / 1000)
    return ran < thresholds.WORKING_SHARE * (ran + slept)


def _common(spent: list[Spent]) -> Stack:
    """The deepest calls under which most of that time was spent."""
    seconds: Counter[Stack] = Counter()
    for it in spent:
        for depth in range(len(it.stack)):
            seconds[it.stack[depth:]] += it.seconds  # type: ignore[assignment]
    least = thresholds.WHEREABOUTS_SHARE * sum(it.seconds for it in spent)
    return max((stack for stack, amount in seconds.items() if amount >= least), key=len, default=())
