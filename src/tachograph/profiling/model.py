"""A memory profile, wherever it came from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from tachograph.common.units import format_duration, format_size
from tachograph.diagnosis.lines import lines_of
from tachograph.diagnosis.verdict import Line
from tachograph.record.heap import Holding

View = Literal["now", "peak", "end", "moment", "growth", "allocated", "leaks"]


class Account(NamedTuple):
    """How the kernel's count of the same memory divides, beyond the stacks."""

    memory: int
    unlisted: int  # at sites too small to store
    retained: int  # freed, but kept by glibc
    unexplained: int


@dataclass(frozen=True)
class Part:
    """What one recorder saw, or one process that has none. Times are seconds into the run."""

    node: str
    holdings: list[Holding]
    labels: dict[int, str]  # by pid
    time: float | None = None
    since: float | None = None
    account: Account | None = None

    def label(self, pid: int) -> str:
        return self.labels.get(pid, f"pid {pid}")


class ProcessTotal(NamedTuple):
    node: str
    pid: int
    label: str
    bytes: int


@dataclass(frozen=True)
class Profile:
    run: str | None  # its name; None for a process that belongs to no run
    view: View
    parts: list[Part]
    seconds: float | None = None  # for which a live process was watched
    is_exact: bool = False
    notes: list[str] = field(default_factory=list)

    def holdings(self) -> Iterator[tuple[Part, Holding]]:
        return ((part, holding) for part in self.parts for holding in part.holdings)

    @cached_property
    def total(self) -> int:
        return sum(holding.size for _, holding in self.holdings())

    @cached_property
    def nodes(self) -> list[str]:
        return sorted({part.node for part in self.parts})

    @cached_property
    def lines(self) -> list[Line]:
        """Largest first, and named as the verdict names them."""
        lines = [
            line
            for node in self.nodes
            for line in lines_of([held for part, held in self.holdings() if part.node == node], node)
        ]
        return sorted(lines, key=lambda line: -line.bytes)

    @cached_property
    def processes(self) -> list[ProcessTotal]:
        sizes: Counter[tuple[str, int, str]] = Counter()
        for part, holding in self.holdings():
            sizes[part.node, holding.pid, self.label(part, holding.pid)] += holding.size
        return [ProcessTotal(*process, size) for process, size in sizes.most_common()]

    def label(self, part: Part, pid: int) -> str:
        return part.label(pid) + (f" on {part.node}" if len(self.nodes) > 1 else "")

    @property
    def time(self) -> float | None:
        return self._largest_part.time

    @property
    def since(self) -> float | None:
        return self._largest_part.since

    @property
    def _largest_part(self) -> Part:
        return max(self.parts, key=lambda part: sum(holding.size for holding in part.holdings))

    @property
    def account(self) -> Account | None:
        accounts = [part.account for part in self.parts if part.account]
        return Account(*map(sum, zip(*accounts))) if len(accounts) == len(self.parts) else None

    @property
    def summary(self) -> str:
        time, since, seconds = (
            format_duration(value or 0) for value in (self.time, self.since, self.seconds)
        )
        what = {
            "now": "held now",
            "peak": f"held at the peak, {time} in",
            "end": f"held at the end, {time} in",
            "moment": f"held {time} in",
            "growth": f"gained between {since} and {time} in",
            "allocated": f"allocated in {seconds}, freed or not",
            "leaks": f"allocated in {seconds} and not freed",
        }[self.view]
        method = "every allocation traced" if self.is_exact else "estimated from samples"
        return f"{format_size(self.total)} {what} ({method})."

    @property
    def remarks(self) -> list[str]:
        """What the stacks leave out, and then the notes."""
        account = self.account
        if account is None:
            return self.notes
        beyond = [
            f"{format_size(size)} {what}"
            for size, what in (
                (account.unlisted, "is at sites too small to list"),
                (account.retained, "is freed memory that the allocator keeps"),
            )
            if size
        ]
        counted = "The kernel counted a rise of" if self.view == "growth" else "The kernel counted"
        shares = "; ".join([*beyond, f"{format_size(account.unexplained)} is unexplained"])
        return [f"{counted} {format_size(account.memory)}: {shares}.", *self.notes]


def native_name(library: str | None, is_arena: bool = False) -> str:
    """For memory that no line can be named for."""
    return (library or "native code") + (" (its own allocator)" if is_arena else "")
