"""What each allocation point held, from one snapshot of the heap to the next."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from tachograph.analysis import thresholds
from tachograph.analysis.profile.model import LineTotal, Profile, key_of, lines_of
from tachograph.record.frames import Stack, frame_to_name
from tachograph.record.heap import StackTotal


@dataclass(frozen=True)
class Holdings:
    """The history of one allocation point: a line of the user's, and the frame under it that allocates.

    The line alone would be too coarse, since `trainer.train()` stands for a whole job.
    """

    times: Sequence[float]
    entries: Sequence[Sequence[StackTotal]]  # at each time, in all processes

    @cached_property
    def largest(self) -> StackTotal:
        """Of the last entries."""
        return max(self.entries[-1], key=lambda entry: entry.amount)

    @cached_property
    def levels(self) -> list[int]:
        """The most that it had held since it last let go.

        An array that grows by being copied is there twice for a moment, so halving is not letting go.
        """
        levels, level = [], 0
        for entries in self.entries:
            amount = sum(entry.amount for entry in entries)
            is_measured = all(entry.is_measured for entry in entries)
            has_let_go = is_measured and amount < thresholds.RELEASE_SHARE * level
            levels.append(level := amount if has_let_go else max(level, amount))
        return levels

    @cached_property
    def floors(self) -> list[int]:
        """At each time, what it never gave back afterwards."""
        return list(accumulate(reversed(self.levels), min))[::-1]

    @property
    def gain(self) -> int:
        return self.floors[-1] - self.floors[0]

    @property
    def released(self) -> int:
        """The most that it held and then let go of."""
        return max((old for old, new in zip(self.levels, self.levels[1:]) if new < old), default=0)

    @property
    def blocks_gained(self) -> int | None:
        """How many more blocks it has at the end. None where the record has no sizes of blocks."""
        first, last = _blocks(self.entries[0]), _blocks(self.entries[-1])
        return None if first is None or last is None else last - first

    @property
    def allocations(self) -> int:
        """How many it must have made: one for each block gained, or for each time that it asked for more."""
        if self.largest.arena:
            return 0
        asked = list(accumulate((sum(entry.requested for entry in each) for each in self.entries), max))
        return max(len(set(asked)) - 1, self.blocks_gained or 0)

    def since(self, index: int) -> Holdings:
        return Holdings(self.times[index:], self.entries[index:])


def holdings_in(profiles: Sequence[Profile]) -> list[Holdings]:
    """The history of each allocation point that holds memory in the last of these profiles."""
    keys: dict[tuple[int, bool, str | None], object] = {}  # snapshots share their stacks, which are long

    def by_point(entries: Iterable[StackTotal]) -> dict[object, list[StackTotal]]:
        groups = defaultdict(list)
        for entry in entries:
            known_as = id(entry.stack), entry.arena, entry.library
            if known_as not in keys:
                keys[known_as] = _point(() if entry.arena else entry.stack, entry.library)
            groups[keys[known_as]].append(entry)
        return groups

    times = [profile.time for profile in profiles]
    history = [by_point([*profile.entries, *profile.unmeasured]) for profile in profiles[:-1]]
    return [
        Holdings(times, [*(groups.get(point, ()) for groups in history), last])
        for point, last in by_point(profiles[-1].entries).items()
    ]


def lines_at(holdings: Collection[Holdings], index: int) -> list[LineTotal]:
    """What those allocation points held at one of their times, by line."""
    return lines_of(entry for each in holdings for entry in each.entries[index])


def _point(stack: Stack, library: str | None) -> object:
    innermost = next(((frame.file, frame.line) for frame in stack if frame.file), None)
    return key_of(frame_to_name(stack), library), innermost


def _blocks(entries: Sequence[StackTotal]) -> int | None:
    counts = [entry.blocks for entry in entries]
    return None if None in counts else sum(filter(None, counts))
