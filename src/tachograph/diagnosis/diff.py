"""What differs between two runs. The fields of `Diff` are those of `tacho diff --json`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tachograph.analysis import thresholds
from tachograph.analysis.profile.comparison import Comparison, LineDifference, comparisons, differences
from tachograph.analysis.profile.model import ProfileKind
from tachograph.analysis.run import RunModel
from tachograph.analysis.time.steps import progress
from tachograph.common.errors import TachoError
from tachograph.common.units import format_duration, format_short_duration, format_size
from tachograph.diagnosis import changes
from tachograph.diagnosis.diagnose import diagnose
from tachograph.diagnosis.sections import FactRow, Section
from tachograph.diagnosis.verdict import Verdict
from tachograph.diagnosis.wording import place
from tachograph.record.frames import Frame
from tachograph.record.run import Recording, StoredRun

_MAX_LINES, _MAX_NAMED = 8, 12
_DECIMALS = 6
_LABELS = {"time": "Time", "host_memory": "Memory", "gpu_memory": "GPU memory"}
_FIGURES = {
    "seconds_per_step": ("Step", format_short_duration),
    "duration": ("Duration", format_duration),
    "memory": ("Peak", format_size),
    "gpu_memory": ("GPU peak", format_size),
    "shm": ("/dev/shm", format_size),
    "memory_limit": ("Limit", format_size),
}
_CHANGES = {"package": "Packages", "env": "Variables", "workdir": "Folder"}


@dataclass(frozen=True)
class Compared:
    """One of the two runs."""

    run: str
    name: str
    cause: str
    summary: str


@dataclass(frozen=True)
class LineChange:
    """A line's seconds, or its bytes at the peak, in the rank, node or GPU that had most."""

    measure: str  # "time", "host_memory" or "gpu_memory"
    per_step: bool
    file: str
    line: int | None
    function: str
    source: str | None
    before: float
    after: float
    waits_for_peers: bool  # so the time is another rank's


@dataclass(frozen=True)
class FigureChange:
    """A figure of the whole run, in seconds or bytes."""

    name: str
    before: float
    after: float


@dataclass(frozen=True)
class Diff:
    """What explains the difference comes first."""

    before: Compared
    after: Compared
    lines: list[LineChange]
    figures: list[FigureChange]
    changes: list[changes.Change]
    unseen: list[str]  # what could not be compared


class Side(NamedTuple):
    """A run to compare."""

    run: StoredRun
    recordings: list[Recording]

    def model(self) -> RunModel:
        if not self.recordings:
            raise TachoError(f"nothing of {self.run.name} was recorded: compare another run")
        return RunModel(self.recordings)


def diff(old: Side, new: Side) -> Diff:
    models, verdicts = (old.model(), new.model()), [diagnose(*it, brief=True) for it in (old, new)]
    measured = comparisons(*models)
    found = [line for comparison in measured for line in differences(comparison)]
    found.sort(key=lambda it: (it.is_a_wait, it.share < 0, -abs(it.share)))
    provenances = [changes.provenance_of(it.run, it.recordings[0]) for it in (old, new)]
    unseen = list(_unmeasured(measured, old, new))
    if any(it.packages is None for it in provenances):
        unseen.append("packages, since the Python of one run or both was not recorded")
    before, after = (Compared(it.run, it.name, it.cause, it.summary) for it in verdicts)
    lines, figures = list(map(_line, found[:_MAX_LINES])), list(_figures(verdicts, models))
    return Diff(before, after, lines, figures, changes.between(*provenances), unseen)


def _unmeasured(measured: list[Comparison], *sides: Side) -> Iterator[str]:
    if all(it.kind is not ProfileKind.TIME for it in measured):
        yield "time by line, since one run or both have no stacks"
    if not all(any(it.heap_folder for it in side.recordings) for side in sides):
        yield "memory by line, since one run or both have no samples of the heap"


def _line(found: LineDifference) -> LineChange:
    kind, per_step = found.comparison[:2]
    file, number, function, source = found.line[:4]
    before, after = (round(it, _DECIMALS) if kind is ProfileKind.TIME else round(it) for it in found[2:])
    return LineChange(kind.value, per_step, file, number, function, source, before, after, found.is_a_wait)


def _figures(verdicts: list[Verdict], models: tuple[RunModel, RunModel]) -> Iterator[FigureChange]:
    old, new = verdicts
    first, second = map(progress, models)
    pairs: dict[str, tuple[float | None, float | None, float]] = {}
    if first and second and first.source == second.source:
        pairs["seconds_per_step"] = (
            round(first.seconds_per_step, _DECIMALS),
            round(second.seconds_per_step, _DECIMALS),
            0,
        )
    pairs["duration"] = old.duration, new.duration, thresholds.DIFF_DURATION_SECONDS
    for name in ("memory", "gpu_memory", "shm", "memory_limit"):
        pairs[name] = getattr(old.peak, name), getattr(new.peak, name), thresholds.DIFF_BYTES
    for name, (before, after, least) in pairs.items():
        if before is not None and after is not None:
            noise = 0 if name == "memory_limit" else thresholds.DIFF_FIGURE_SHARE * max(before, after)
            if abs(after - before) > max(least, noise):
                yield FigureChange(name, before, after)


def sections_of(found: Diff) -> list[Section]:
    runs = [
        FactRow(label, [f"{it.name} ({it.run}): {it.summary}"])
        for label, it in (("Before", found.before), ("After", found.after))
    ]
    figures = [
        FactRow(label, [f"{show(it.before)} → {show(it.after)}"])
        for it in found.figures
        for label, show in [_FIGURES[it.name]]
    ]
    rows = [*map(_line_row, found.lines), *figures, *_change_rows(found.changes)]
    unseen = [FactRow("Unseen", ["; ".join(found.unseen)])] if found.unseen else []
    return [Section(_heading(found), [*rows, *runs, *unseen])]


def _heading(found: Diff) -> str:
    if not found.lines:
        return (
            "No line differs by more than noise."
            if found.figures or found.changes
            else "Nothing differs by more than noise."
        )
    it = found.lines[0]
    verb = "takes" if it.measure == "time" else "holds"
    what = {"time": "time", "host_memory": "memory", "gpu_memory": "GPU memory"}[it.measure]
    where = place(Frame(it.file, it.line, it.function), is_brief=True)
    return f"{where} {verb} {'more' if it.after > it.before else 'less'} {what} than before."


def _line_row(it: LineChange) -> FactRow:
    show = format_short_duration if it.measure == "time" else format_size
    before, after = (show(amount) if amount else "none seen" for amount in (it.before, it.after))
    when = " a step" if it.per_step else "" if it.measure == "time" else " at the peak"
    waiting = ", waiting for other ranks" if it.waits_for_peers else ""
    text = f"{before} → {after}{when}, at {place(Frame(it.file, it.line, it.function))}{waiting}"
    return FactRow(_LABELS[it.measure], [text], it.source)


def _change_rows(found: list[changes.Change]) -> Iterator[FactRow]:
    for kind in dict.fromkeys(it.kind for it in found):
        texts = [it.text.removeprefix(f"{kind} ") for it in found if it.kind == kind]
        more = [f"and {len(texts) - _MAX_NAMED} more, which --json lists"] if texts[_MAX_NAMED:] else []
        yield FactRow(_CHANGES.get(kind, kind.capitalize()), texts[:_MAX_NAMED] + more)
