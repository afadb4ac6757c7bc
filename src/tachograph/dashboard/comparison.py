"""Two runs side by side: what `tacho diff` prints, and differential flame graphs."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from tachograph.analysis.profile.comparison import Amounts, Comparison, comparisons, counterparts
from tachograph.analysis.profile.model import ProfileKind
from tachograph.diagnosis.diff import Side, diff, sections_of
from tachograph.diagnosis.sections import Section
from tachograph.profiling.flame_graph import FlameFrame, FlameGraph, FlameStack
from tachograph.record.frames import Frame, Stack

_TITLES = {ProfileKind.HOST_MEMORY: "Memory at the peak", ProfileKind.GPU_MEMORY: "GPU memory at the peak"}


@dataclass(frozen=True)
class ComparedStack(FlameStack):
    """Its `bytes` are the later run's."""

    before: int


@dataclass(frozen=True)
class ComparedRuns:
    """What the page's Compare view draws."""

    sections: list[Section]
    graphs: list[FlameGraph]


def compared(old: Side, new: Side) -> ComparedRuns:
    measured = comparisons(old.model(), new.model())
    has_steps = any(it.is_per_step for it in measured)
    return ComparedRuns(sections_of(diff(old, new)), [_graph(it, has_steps) for it in measured])


def _graph(comparison: Comparison, has_steps: bool) -> FlameGraph:
    kind, is_per_step, *both = comparison
    before, after = (_mean(it, 1e9 if kind is ProfileKind.TIME else 1) for it in both)
    later = counterparts(*({frame for stack in it for frame in stack} for it in (before, after)))
    earlier: Counter[Stack] = Counter()
    for stack, amount in before.items():
        earlier[tuple(later[frame] for frame in stack)] += amount
    frames: dict[Frame, int] = {}
    stacks: list[FlameStack] = [
        ComparedStack(
            0, [frames.setdefault(it, len(frames)) for it in reversed(stack)], after[stack], earlier[stack]
        )
        for stack in {**after, **earlier}
        if stack
    ]
    named = [
        FlameFrame(it.file, it.line, it.function, it.source, "own" if it.own else "library") for it in frames
    ]
    time = "Time of a step" if is_per_step else "Time outside the steps" if has_steps else "Time"
    summary = "A bar is as wide as the larger of its two amounts, which are means over ranks, nodes or GPUs."
    return FlameGraph(_TITLES.get(kind, time), summary, [], named, stacks, [], kind.unit)


def _mean(amounts: Amounts, factor: float) -> Counter[Stack]:
    mean: Counter[Stack] = Counter()
    for stacks in amounts.by_owner.values():
        for stack, amount in stacks.items():
            mean[stack] += round(amount * factor / amounts.steps / len(amounts.by_owner))
    return mean
