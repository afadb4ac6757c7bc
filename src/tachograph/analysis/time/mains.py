"""The processes whose main threads stand for the job: its ranks, or whichever do its work."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from tachograph.analysis import thresholds
from tachograph.analysis.node import NodeModel, cached
from tachograph.analysis.output.recovery import is_a_loader
from tachograph.analysis.run import RunModel
from tachograph.analysis.series import clamp
from tachograph.analysis.time.activity import Activity, activity_of
from tachograph.record.events import RankJoined
from tachograph.record.frames import Stack
from tachograph.record.run import ProcessInfo
from tachograph.record.stacks import RAN, SLEPT, CpuTime, Thread

_HELPERS = ("multiprocessing resource tracker", "idle Ray worker")


@dataclass(frozen=True, eq=False)
class Main:
    """One of them."""

    node: NodeModel = field(repr=False)
    process: ProcessInfo
    group: RankJoined | None  # its place in torch.distributed

    @property
    def rank(self) -> int | None:
        return self.group.rank if self.group else self.process.rank

    @property
    def has_gpu(self) -> bool:
        return bool(self.node.peaks.gpu_memory)

    def owns(self, thread: Thread) -> bool:
        return thread.is_main and thread.process == self.process.id

    def is_alive_at(self, time: float) -> bool:
        ended = self.node.end if self.process.ended is None else self.process.ended
        return self.process.started <= time <= ended

    def waits_for_peers(self, activity: Activity, state: str) -> bool:
        """Whether it is where a rank waits. With NCCL that is wherever it waits for its GPU."""
        if activity is Activity.PEERS or not self.group:
            return activity is Activity.PEERS
        return (activity is Activity.BACKWARD and state == SLEPT) or self.waits_for_gpu(activity)

    def is_waiting(self, activity: Activity, state: str) -> bool:
        return self.waits_for_peers(activity, state) or self.waits_for_gpu(activity)

    def waits_for_gpu(self, activity: Activity) -> bool:
        return self.has_gpu and activity in (Activity.SYNCING, Activity.BACKWARD)


class Doing(NamedTuple):
    """An activity, and whether the thread ran, waited for a core or slept."""

    activity: Activity
    state: str


class TimeSlice(NamedTuple):
    """What a node's main threads did in a stretch."""

    start: float
    end: float
    seconds: dict[Main, dict[Doing, float]]
    cpu: dict[int, CpuTime]  # of all its processes


@cached
def mains_by_node(run: RunModel) -> dict[NodeModel, list[Main]]:
    """Of the nodes that have stacks."""
    return {node: found for node in run.nodes if (found := mains_of(node))}


def all_mains(run: RunModel) -> list[Main]:
    return [main for mains in mains_by_node(run).values() for main in mains]


def mains_of(node: NodeModel) -> list[Main]:
    if not node.recording.stacks.end:
        return []
    processes = node.processes
    if groups := {it.id: it for it in node.events(RankJoined) if it.id in processes}:
        return sorted(
            (Main(node, processes[key], it) for key, it in groups.items()), key=lambda it: it.rank or 0
        )
    least = min(thresholds.MAIN_LIFE_SHARE * node.end, thresholds.MAIN_LIFE_SECONDS)
    tallies = node.recording.stacks.tallies(
        lambda it: it.is_main, lambda it, stack, _: it.process if stack else None
    )
    python = {key for tally in tallies for key in tally.seconds}
    lasting = [
        Main(node, it, None)
        for it in processes.values()
        if it.id in python and (it.ended or node.end) - it.started >= least
        if not is_a_loader(it) and it.role not in _HELPERS
    ]
    wholes = [seconds for it in time_slices(node, lasting) for seconds in it.seconds.items()]
    parents = {parent for main, _ in wholes for parent in ancestors(node, main.process.id)}
    workers = {
        main.process.id
        for main, seconds in wholes
        if main.process.id not in parents or not _delegates(seconds)
    }
    return [
        it for it in lasting if it.process.id in workers and not workers & {*ancestors(node, it.process.id)}
    ]


def _delegates(seconds: dict[Doing, float]) -> bool:
    """Whether it mostly waits for its children, once its imports are over."""
    waited = sum(
        it for doing, it in seconds.items() if doing.activity is Activity.DELEGATING and doing.state != RAN
    )
    return waited >= thresholds.DELEGATING_SHARE * (
        sum(seconds.values()) - seconds_in(seconds, Activity.STARTING)
    )


def ancestors(node: NodeModel, key: int) -> list[int]:
    """The ids of a process's parent, its parent, and so on."""
    found: list[int] = []
    while (process := node.processes.get(key)) and process.parent is not None and process.parent < key:
        found.append(key := process.parent)
    return found


@cached
def timelines(run: RunModel) -> dict[NodeModel, list[TimeSlice]]:
    """The whole run in slices, which are the fewer the more ranks there are."""
    count = round(clamp(thresholds.TIME_SLICES_IN_ALL / (len(all_mains(run)) or 1), thresholds.TIME_SLICES))
    return {node: time_slices(node, mains, count=count) for node, mains in mains_by_node(run).items()}


def time_slices(
    node: NodeModel, mains: list[Main], start: float = 0, end: float = float("inf"), count: int = 1
) -> list[TimeSlice]:
    by_id = {main.process.id: main for main in mains}
    activities: dict[int, Activity] = {}

    def label(thread: Thread, stack: Stack, state: str) -> tuple[Main, Doing]:
        # The record keeps each stack once, so its identity is a quicker key than its frames.
        if id(stack) not in activities:
            activities[id(stack)] = activity_of(stack)
        return by_id[thread.process], Doing(activities[id(stack)], state)

    found = []
    for tally in node.recording.stacks.tallies(
        lambda it: it.is_main and it.process in by_id, label, start, end, count
    ):
        seconds: dict[Main, dict[Doing, float]] = {}
        for (main, doing), amount in tally.seconds.items():
            seconds.setdefault(main, {})[doing] = amount
        found.append(TimeSlice(tally.start, tally.end, seconds, tally.cpu))
    return found


def seconds_in(seconds: dict[Doing, float], *activities: Activity) -> float:
    return sum(amount for doing, amount in seconds.items() if doing.activity in activities)


def loop_seconds(seconds: dict[Doing, float]) -> float:
    """Without what is normal beside a training loop."""
    return sum(seconds.values()) - seconds_in(
        seconds, Activity.STARTING, Activity.EVALUATING, Activity.SAVING
    )
