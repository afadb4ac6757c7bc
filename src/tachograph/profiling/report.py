"""What `tacho profile` shows: the profiles of a run's nodes together, and what to say about them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from tachograph.analysis.profile.model import Account, LineTotal, Profile, ProfileKind, lines_of
from tachograph.analysis.time.phases import Phase
from tachograph.common.units import format_duration, format_short_duration, format_size, format_stretch
from tachograph.record.frames import Frame
from tachograph.record.heap import StackTotal

View = Literal[
    "now", "peak", "end", "failure", "moment", "growth", "allocated", "leaks", "time", "all_threads"
]


class ReportPart(NamedTuple):
    """The profile of one recorder, or of one process that has none."""

    profile: Profile
    labels: dict[int, str]  # of its processes, by pid

    def label(self, pid: int) -> str:
        return self.labels.get(pid, f"pid {pid}")


class ProcessTotal(NamedTuple):
    """All that one process has of a report."""

    node: str
    pid: int
    label: str
    amount: int


class PhaseShares(NamedTuple):
    """How one main thread's time divides."""

    node: str
    pid: int
    rank: int | None
    shares: dict[Phase, float]


@dataclass(frozen=True)
class ProfileReport:
    """One or more profiles of the same kind. Times are seconds into the run."""

    run: str | None  # its name; None for a process that belongs to no run
    view: View
    parts: list[ReportPart]
    seconds: float | None = None  # for which a live process was watched
    is_exact: bool = False
    notes: list[str] = field(default_factory=list)
    phases: list[PhaseShares] = field(default_factory=list)  # only of time

    @property
    def kind(self) -> ProfileKind:
        return self.parts[0].profile.kind

    def format(self, amount: int) -> str:
        return format_size(amount) if self.kind.unit == "bytes" else format_short_duration(amount / 1e9)

    def entries(self) -> Iterator[tuple[ReportPart, StackTotal]]:
        return ((part, entry) for part in self.parts for entry in part.profile.entries)

    @cached_property
    def total(self) -> int:
        return sum(part.profile.total for part in self.parts)

    @cached_property
    def nodes(self) -> list[str]:
        return sorted({part.profile.node for part in self.parts})

    @cached_property
    def lines(self) -> list[tuple[LineTotal, str]]:
        """Each line with its node, largest first. They are named as the verdict names them."""
        lines = [
            (line, node)
            for node in self.nodes
            for line in lines_of(entry for part, entry in self.entries() if part.profile.node == node)
        ]
        return sorted(lines, key=lambda pair: -pair[0].amount)

    @cached_property
    def processes(self) -> list[ProcessTotal]:
        amounts: Counter[tuple[str, int, str]] = Counter()
        for part, entry in self.entries():
            amounts[part.profile.node, entry.pid, self.label(part, entry.pid)] += entry.amount
        return [ProcessTotal(*process, amount) for process, amount in amounts.most_common()]

    def label(self, part: ReportPart, pid: int) -> str:
        device = "" if part.profile.device is None else f", GPU {part.profile.device}"
        return part.label(pid) + device + (f" on {part.profile.node}" if len(self.nodes) > 1 else "")

    @property
    def time(self) -> float | None:
        """The moment of its largest part. A watch of live processes has none."""
        return None if self.view in ("allocated", "leaks") else self._largest.time

    @property
    def since(self) -> float | None:
        return self._largest.since

    @property
    def _largest(self) -> Profile:
        return max((part.profile for part in self.parts), key=lambda profile: profile.total)

    @property
    def account(self) -> dict[str, int] | None:
        """How the kernel's count of the same memory divides beyond the stacks, if every part has one."""
        profiles = [part.profile for part in self.parts]
        if not all(profile.account.is_known for profile in profiles):
            return None
        accounts = list(map(_account_as_json, profiles))
        return {name: sum(account[name] for account in accounts) for name in ACCOUNT_FIELDS}

    @property
    def summary(self) -> str:
        time, since, seconds = (
            None if it is None else format_duration(it) for it in (self.time, self.since, self.seconds)
        )
        if self.since is not None and self.time is not None:
            since, time = format_stretch(self.since, self.time)
        what = {
            "now": "held now",
            "peak": f"held at the peak, {time} in",
            "end": f"held at the end, {time} in",
            "failure": f"held when an allocation failed, {time} in",
            "moment": f"held {time} in",
            "growth": f"gained between {since} and {time} in",
            "allocated": f"allocated in {seconds}, freed or not",
            "leaks": f"allocated in {seconds} and not freed",
            "time": f"of main threads' time between {since} and {time} in",
            "all_threads": f"of all threads' time between {since} and {time} in",
        }[self.view]
        if self.kind is ProfileKind.GPU_MEMORY:
            return f"{self.format(self.total)} of GPU memory {what}."
        method = "every allocation traced" if self.is_exact else "estimated from samples"
        return f"{self.format(self.total)} {what} ({method})."

    @property
    def remarks(self) -> list[str]:
        """What the stacks leave out, and then the notes."""
        account = self.account
        if account is None:
            return self.notes
        known = {
            "unlisted": "is at sites too small to list",
            "retained": "is freed memory that the allocator keeps",
        }
        shares = [f"{self.format(account[name])} {what}" for name, what in known.items() if account[name]]
        if self.kind is ProfileKind.GPU_MEMORY:
            reserved = "reserved another" if self.view == "growth" else "had reserved"
            told = f"PyTorch's allocator {reserved} {self.format(account['memory'])}"
            return [": ".join(filter(None, (told, "; ".join(shares)))) + ".", *self.notes]
        shares.append(f"{self.format(account['unexplained'])} is unexplained")
        counted = "The kernel counted a rise of" if self.view == "growth" else "The kernel counted"
        return [f"{counted} {self.format(account['memory'])}: {'; '.join(shares)}.", *self.notes]

    def as_answer(self) -> dict[str, Any]:
        """As a target sends it. A container may answer with an earlier release: only add fields."""
        fields = {name: getattr(self, name) for name in ("run", "view", "seconds", "is_exact", "notes")}
        return fields | {"parts": [_part_as_answer(part) for part in self.parts]}

    @classmethod
    def from_answer(cls, fields: dict[str, Any]) -> ProfileReport:
        return replace(cls(**fields), parts=[_part_from_answer(part) for part in fields["parts"]])


ACCOUNT_FIELDS = ("memory", "unlisted", "retained", "unexplained")


def native_name(library: str | None, is_arena: bool = False) -> str:
    """The name for memory that no line can be named for."""
    return (library or "native code") + (" (its own allocator)" if is_arena else "")


def _account_as_json(profile: Profile) -> dict[str, int]:
    return dict(zip(ACCOUNT_FIELDS, (*profile.account[:3], profile.unexplained)))


def _part_as_answer(part: ReportPart) -> dict[str, Any]:
    profile = part.profile
    return {
        "node": profile.node,
        "holdings": profile.entries,
        "labels": part.labels,
        "time": profile.time,
        "since": profile.since,
        "account": list(_account_as_json(profile).values()) if profile.account.is_known else None,
        "kind": profile.kind.value,
        "device": profile.device,
    }


def _part_from_answer(fields: dict[str, Any]) -> ReportPart:
    entries = [
        StackTotal(pid, tuple(Frame(*frame) for frame in stack), *rest)
        for pid, stack, *rest in fields["holdings"]
    ]
    profile = Profile(
        fields["node"],
        entries,
        fields["time"] or 0,
        fields["since"],
        ProfileKind(fields.get("kind", ProfileKind.HOST_MEMORY)),
        fields.get("device"),
        Account._make([*fields["account"][:3], True]) if fields["account"] else Account(),
    )
    return ReportPart(profile, {int(pid): label for pid, label in fields["labels"].items()})
