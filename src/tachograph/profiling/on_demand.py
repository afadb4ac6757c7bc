"""Profiles and stacks of a run, wherever its processes are."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

from tachograph.common.errors import TachoError
from tachograph.common.units import format_duration
from tachograph.profiling import stacks
from tachograph.profiling.exact import exact_profile
from tachograph.profiling.live import current_profile, window_profile
from tachograph.profiling.recorded import recorded_profile
from tachograph.profiling.report import ProfileReport
from tachograph.profiling.selection import Selection, select
from tachograph.targets import runs


@dataclass(frozen=True)
class ProcessQuery:
    """The processes meant: all of the run's, unless narrowed."""

    run: str | None
    pid: int | None = None
    pattern: str | None = None
    node: str | None = None
    rank: int | None = None

    def select(self) -> Selection:
        return select(self.run, self.pid, self.pattern, self.node, self.rank)


@dataclass(frozen=True)
class WatchOptions:
    """How to watch live processes."""

    seconds: float = 10.0
    leaks: bool = False
    exact: bool = False
    native: bool = False


def take_profile(
    query: ProcessQuery,
    window: WatchOptions | None = None,
    announce: Callable[[str], None] = lambda text: None,
) -> ProfileReport:
    """A profile of that window. With none, of what is held now, or at the peak of a run that has ended."""
    selection = query.select()
    length = format_duration(window.seconds if window else 0)
    if _is_on_a_target(selection):
        if window:
            announce(f"watching for {length}")
        answers = _ask(selection, query, kind="profile", window=window and asdict(window))
        return _joined([ProfileReport.from_answer(answer) for answer in answers])
    if window is None:
        is_live = selection.is_running and (selection.live or selection.elsewhere)
        return current_profile(selection) if is_live else recorded_profile(selection, "peak")
    if window.exact:
        settings = (window.seconds, window.leaks, window.native)
        return exact_profile(selection, *settings, lambda it: announce(f"tracing {it.label} for {length}"))
    return window_profile(selection, window.seconds, window.leaks, lambda: announce(f"watching for {length}"))


def take_stacks(query: ProcessQuery, at: float | None = None) -> list[stacks.Dump]:
    """`at` is a time into the run."""
    selection = query.select()
    if at is not None:
        return stacks.stacks_at(selection, at)
    if _is_on_a_target(selection):
        return [
            stacks.Dump.from_answer(fields)
            for answer in _ask(selection, query, kind="stacks")
            for fields in answer
        ]
    return stacks.stacks_of(selection)


def _is_on_a_target(selection: Selection) -> bool:
    return bool(selection.elsewhere and not selection.live and selection.run and selection.run.placements())


def _ask(selection: Selection, query: ProcessQuery, **request: Any) -> list[Any]:
    assert selection.run
    nodes = selection.elsewhere
    node = nodes[0] if len(nodes) == 1 else query.node
    # The target may have an earlier release, which knows no ranks.
    pid = query.pid if query.rank is None else selection.groups[-1].processes[-1].pid
    answers = runs.ask(selection.run, {**request, "pid": pid, "pattern": query.pattern, "node": node})
    if not answers:
        raise TachoError(f"{selection.name} has just ended: run this again to read its record")
    return answers


def _joined(reports: list[ProfileReport]) -> ProfileReport:
    parts = [part for report in reports for part in report.parts]
    return replace(reports[0], parts=parts, notes=[note for report in reports for note in report.notes])
