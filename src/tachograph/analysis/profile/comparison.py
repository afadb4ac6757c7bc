"""Two runs' time and memory by line, and which lines differ by more than chance and the machine explain."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from tachograph.analysis import thresholds
from tachograph.analysis.output.recovery import is_a_loader
from tachograph.analysis.profile import gpu, heap
from tachograph.analysis.profile.model import Profile, ProfileKind
from tachograph.analysis.run import RunModel
from tachograph.analysis.time.lines import Time, times_of
from tachograph.analysis.time.mains import mains_by_node
from tachograph.analysis.time.steps import StepSeries, step_series
from tachograph.record.frames import Frame, Stack, frame_to_name, is_importing
from tachograph.record.stacks import RAN, SLEPT

_FETCHER = "/torch/utils/data/_utils/fetch.py"


@dataclass
class Amounts:
    """One run's seconds or bytes by stack, for each rank, node or GPU."""

    by_owner: dict[object, Counter[Stack]] = field(default_factory=lambda: defaultdict(Counter))
    steps: float = 1  # by which they are to be divided
    waiting: set[Frame] = field(default_factory=set)  # lines at which ranks waited for each other

    @property
    def total(self) -> float:
        return max((sum(each.values()) for each in self.by_owner.values()), default=0) / self.steps

    def by_line(self) -> dict[Frame, float]:
        """Of the owner that has most there, so that one slow rank is not lost in the mean."""
        lines: dict[Frame, float] = {}
        for stacks in self.by_owner.values():
            own: Counter[Frame] = Counter()
            for stack, amount in stacks.items():
                if frame := frame_to_name(stack):
                    own[frame] += amount
            lines |= {frame: max(lines.get(frame, 0), amount / self.steps) for frame, amount in own.items()}
        return lines


class Comparison(NamedTuple):
    """The same measure of two runs."""

    kind: ProfileKind
    is_per_step: bool
    before: Amounts
    after: Amounts


class LineDifference(NamedTuple):
    """A line, as the later run has it if it has it at all."""

    comparison: Comparison
    line: Frame
    before: float
    after: float

    @property
    def share(self) -> float:
        return (self.after - self.before) / max(self.comparison.before.total, self.comparison.after.total)

    @property
    def is_a_wait(self) -> bool:
        return self.line in self.comparison.before.waiting | self.comparison.after.waiting


def comparisons(old: RunModel, new: RunModel) -> list[Comparison]:
    """Of what both runs recorded. Steps are compared apart from the rest, since their number may differ."""
    first, second = step_series(old), step_series(new)
    found = []
    if first and second and first.source == second.source:
        found.append(Comparison(ProfileKind.TIME, True, _of_steps(old, first), _of_steps(new, second)))
        found.append(Comparison(ProfileKind.TIME, False, _outside(old, first), _outside(new, second)))
    else:
        found.append(
            Comparison(ProfileKind.TIME, False, _time(old, (0, math.inf)), _time(new, (0, math.inf)))
        )
    host = (_memory([heap.at_peak(node) for node in run.nodes]) for run in (old, new))
    device = (_memory([it for node in run.nodes for it in gpu.at_peak(node)]) for run in (old, new))
    found += [
        Comparison(ProfileKind.HOST_MEMORY, False, *host),
        Comparison(ProfileKind.GPU_MEMORY, False, *device),
    ]
    return [it for it in found if it.before.by_owner and it.after.by_owner]


def differences(comparison: Comparison) -> Iterator[LineDifference]:
    before, after = comparison.before.by_line(), comparison.after.by_line()
    later = counterparts(set(before), set(after))
    earlier: Counter[Frame] = Counter()
    for line, amount in before.items():
        earlier[later[line]] += amount  # type: ignore[assignment]
    for line in sorted(earlier.keys() | after.keys(), key=str):
        found = LineDifference(comparison, line, earlier[line], after.get(line, 0))
        if _is_real(found):
            yield found


def counterparts(before: set[Frame], after: set[Frame]) -> dict[Frame, Frame]:
    """What each earlier frame has become: itself, in another folder; the same text, moved; or it, edited."""
    found: dict[Frame, Frame] = {}
    for key in (lambda it: (it.line, it.source), lambda it: it.source or it.line, lambda it: it.line):
        left = sorted(after - set(found.values()), key=str)
        free = {(it.file.rpartition("/")[2], it.function, key(it)): it for it in left}
        for frame in before - found.keys():
            same = free.get((frame.file.rpartition("/")[2], frame.function, key(frame)))
            if same:
                found[frame] = frame if frame in after else same
    return {frame: found.get(frame, frame) for frame in before}


def _is_real(found: LineDifference) -> bool:
    kind, _, before, after = found.comparison
    change = abs(found.after - found.before)
    if change < thresholds.DIFF_LINE_SHARE * max(found.before, found.after):
        return False
    if abs(found.share) < thresholds.DIFF_WHOLE_SHARE:
        return False
    if kind is not ProfileKind.TIME:
        return change >= thresholds.DIFF_BYTES
    variance = sum(
        amount * max(0, 1 - amount / (run.total or 1)) * thresholds.DIFF_SAMPLE_SECONDS / run.steps
        for amount, run in ((found.before, before), (found.after, after))
    )
    is_long = change * min(before.steps, after.steps) >= thresholds.DIFF_SECONDS
    return is_long and change >= thresholds.DIFF_DEVIATIONS * math.sqrt(variance)


def _of_steps(run: RunModel, series: StepSeries) -> Amounts:
    offset = run.offset(series.node)
    amounts = _time(run, (series.start + offset, series.end + offset))
    amounts.steps = series.counts[-1].steps - series.counts[0].steps
    return amounts


def _outside(run: RunModel, series: StepSeries) -> Amounts:
    offset = run.offset(series.node)
    return _time(run, (0, series.start + offset), (series.end + offset, math.inf))


def _time(run: RunModel, *stretches: tuple[float, float]) -> Amounts:
    """Without imports, which go by the disk's cache, and waits for a core, which go by the neighbours."""
    amounts = Amounts()
    for node, mains in mains_by_node(run).items():
        by_id, offset = {main.process.id: main for main in mains}, run.offset(node)
        processes = [it for it in node.processes.values() if it.id in by_id or is_a_loader(it)]
        for start, end in stretches:
            for it in times_of(node, processes, max(0, start - offset), end - offset):
                main = by_id.get(it.process.id)
                if it.state not in (RAN, SLEPT) or is_importing(it.stack) or not (main or _is_fetching(it)):
                    continue
                owner = (node, it.process.id) if main else (node, it.process.parent, "workers")
                amounts.by_owner[owner][it.stack] += it.seconds  # type: ignore[assignment]
                if main and main.group and main.waits_for_peers(it.activity, it.state):
                    amounts.waiting.add(it.line)
    return amounts


def _is_fetching(time: Time) -> bool:
    """Whether a loader's worker is in the user's dataset, and not waiting for work."""
    inner = list(takewhile(lambda frame: not frame.file.endswith(_FETCHER), time.stack))
    return len(inner) < len(time.stack) and time.line in inner


def _memory(profiles: list[Profile]) -> Amounts:
    amounts = Amounts()
    for owner, profile in enumerate(profiles):
        for entry in profile.entries:
            stacks = amounts.by_owner[owner]
            if not entry.arena and not is_importing(entry.stack):
                stacks[entry.stack] += entry.amount
    return amounts
