"""The one type of profile, whatever it measures and wherever it came from."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from typing import Literal, NamedTuple

from tachograph.record.frames import Frame, Stack, frame_to_name
from tachograph.record.heap import StackTotal


class ProfileKind(Enum):
    """What a profile measures."""

    HOST_MEMORY = "host_memory"
    GPU_MEMORY = "gpu_memory"
    TIME = "time"

    @property
    def unit(self) -> Literal["bytes", "nanoseconds"]:
        """Of its amounts, which are whole numbers."""
        return "nanoseconds" if self is ProfileKind.TIME else "bytes"


class Account(NamedTuple):
    """The system's own count of what a profile measures, and the known parts of it that have no stack."""

    counted: int = 0
    unlisted: int = 0  # at sites too small to store
    retained: int = 0  # freed, but kept by the allocator
    is_known: bool = False


class LineTotal(NamedTuple):
    """All that belongs to one line, across processes. With no `frame`, only the library can be named."""

    frame: Frame | None
    library: str | None
    amount: int
    requested: int
    small_objects: int  # the part of `amount` that Python may have handed to another line
    pid: int  # of the process that has most of it
    processes: int
    stack: Stack  # of the largest part

    @property
    def key(self) -> object:
        """What stays the same from one profile to the next."""
        return key_of(self.frame, self.library)


@dataclass(frozen=True)
class Profile:
    """One node's amounts by stack: at a moment, or gained `since` an earlier one."""

    node: str
    entries: list[StackTotal]
    time: float = 0
    since: float | None = None
    kind: ProfileKind = ProfileKind.HOST_MEMORY
    device: int | None = None  # a GPU's key in the record; None for the host
    account: Account = field(default_factory=Account)
    unmeasured: tuple[StackTotal, ...] = ()  # allocated, with no reading yet of how much is resident

    @cached_property
    def total(self) -> int:
        return sum(entry.amount for entry in self.entries)

    @property
    def unexplained(self) -> int:
        return max(0, self.account.counted - self.total - self.account.unlisted - self.account.retained)

    @cached_property
    def lines(self) -> list[LineTotal]:
        return lines_of(self.entries)

    def gained_since(self, before: Profile) -> Profile:
        """By how much each stack has risen since an earlier profile of the same thing."""
        assert (before.kind, before.device) == (self.kind, self.device)
        # What had not been measured may have been any of the memory that nothing explained.
        unmeasured = [it._replace(amount=min(it.requested, before.unexplained)) for it in before.unmeasured]
        earlier = {entry.site: entry for entry in before.entries + unmeasured}
        rises = [
            entry._replace(requested=entry.requested - old.requested, amount=entry.amount - old.amount)
            if (old := earlier.get(entry.site))
            else entry
            for entry in self.entries
        ]
        counted, unlisted, retained = (
            max(0, new - old) for old, new in zip(before.account[:3], self.account)
        )
        account = Account(counted, unlisted, retained, self.account.is_known)
        return replace(self, entries=largest_first(rises), since=before.time, account=account, unmeasured=())


def largest_first(entries: Iterable[StackTotal]) -> list[StackTotal]:
    """The entries that have any amount, in order of it."""
    return sorted((entry for entry in entries if entry.amount > 0), key=lambda entry: -entry.amount)


def lines_of(entries: Iterable[StackTotal]) -> list[LineTotal]:
    """Entries joined by line across processes, or by library where no line can be trusted. Largest first."""
    groups: dict[object, tuple[Frame | None, list[StackTotal]]] = {}
    for entry in entries:
        frame = None if entry.arena else frame_to_name(entry.stack)
        groups.setdefault(key_of(frame, entry.library), (frame, []))[1].append(entry)
    return sorted((_line(*group) for group in groups.values()), key=lambda line: -line.amount)


def key_of(frame: Frame | None, library: str | None) -> object:
    """What tells one line from another."""
    return (frame.file, frame.line, frame.function) if frame else library


def _line(frame: Frame | None, group: list[StackTotal]) -> LineTotal:
    largest = max(group, key=lambda entry: entry.amount)
    return LineTotal(
        frame=frame,
        library=largest.library,
        amount=sum(entry.amount for entry in group),
        requested=sum(entry.requested for entry in group),
        small_objects=sum(min(entry.amount, entry.small_objects) for entry in group),
        pid=largest.pid,
        processes=len({entry.pid for entry in group}),
        stack=tuple(each for each in largest.stack if each.file) if frame else (),
    )
