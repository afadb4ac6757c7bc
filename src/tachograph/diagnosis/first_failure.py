"""Which node of a run failed first, as opposed to those that only failed because it had."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import IntEnum

from tachograph.analysis import thresholds
from tachograph.analysis.kills import fatal_kill
from tachograph.analysis.node import NodeModel
from tachograph.analysis.output.first_error import first_error
from tachograph.analysis.output.messages import Quote
from tachograph.analysis.output.reports import is_about_a_lost_peer
from tachograph.analysis.run import RunModel
from tachograph.common.units import counted, format_duration
from tachograph.diagnosis.origin import Origin, only_rank
from tachograph.diagnosis.rules import FROM_OUTSIDE, Cause
from tachograph.diagnosis.verdict import Facts
from tachograph.record.events import PodPending, PodPlaced, StopRequested, TornDown


class NodeState(IntEnum):
    """How a node stands in its run. The lowest speaks for the run."""

    PENDING = 0
    RUNNING = 1
    FAILED = 2
    SILENT = 3  # its record just stops
    LOST_PEER = 4
    TORN_DOWN = 5
    FINISHED = 6


_OPENINGS = {
    NodeState.FAILED: "{} failed first",
    NodeState.SILENT: "The record of {} stops with no ending",
    NodeState.LOST_PEER: "{} failed first, with a time-out or a lost connection",
    NodeState.TORN_DOWN: "{} did not fail by itself",
}
_OF_OTHERS = {
    NodeState.FAILED: "failed after it",
    NodeState.SILENT: "left no ending",
    NodeState.LOST_PEER: "lost touch or timed out",
    NodeState.TORN_DOWN: "had to be ended or withdrawn",
    NodeState.RUNNING: "still running",
    NodeState.PENDING: "not started",
    NodeState.FINISHED: "finished",
}


@dataclass(frozen=True)
class Outcome:
    """One node, and why the job ended on it."""

    node: NodeModel
    cause: Cause
    origin: Origin

    @property
    def state(self) -> NodeState:
        node, kind = self.node, self.cause.kind
        if kind == "running":
            return NodeState.PENDING if node.has(PodPending) else NodeState.RUNNING
        if kind in ("ok", "lost"):
            return NodeState.FINISHED if kind == "ok" else NodeState.SILENT
        if kind == "stopped" and node.has(TornDown) and not node.has(StopRequested):
            return NodeState.TORN_DOWN
        if kind == "collective_error" or (
            kind in ("error", "crash", "signal")
            and (first := first_error(node))
            and is_about_a_lost_peer(first)
        ):
            return NodeState.LOST_PEER
        return NodeState.FAILED

    @property
    def has_failed(self) -> bool:
        return NodeState.RUNNING < self.state < NodeState.FINISHED

    def failed_at(self, run: RunModel) -> float:
        """When its trouble began, on the clock that the nodes share. A job may take long to exit."""
        signs = (first_error(self.node), self.origin.message, fatal_kill(self.node))
        return run.common_time(self.node, min([self.node.end, *(sign.time for sign in signs if sign)]))

    @property
    def rank(self) -> int | None:
        """The rank of the process that failed, if that shows, or else the only rank on this node."""
        if self.origin.place and self.origin.place.rank is not None:
            return self.origin.place.rank
        return only_rank(self.node)


def in_order_of_blame(run: RunModel, outcomes: list[Outcome]) -> list[Outcome]:
    if len(outcomes) == 1:
        return outcomes
    times = {it.node: it.failed_at(run) if it.has_failed else 0 for it in outcomes}
    timed_out = min(
        (times[it.node] for it in outcomes if it.cause.kind == "collective_error"), default=math.inf
    )

    def order(it: Outcome) -> tuple[NodeState, float]:
        # The rank that the others waited for is often still there, until something ends it.
        is_later = it.cause.kind in FROM_OUTSIDE and times[it.node] > timed_out
        return NodeState.TORN_DOWN if is_later else it.state, times[it.node]

    return sorted(outcomes, key=order)


def failure_facts(run: RunModel, ordered: list[Outcome], with_quotes: bool) -> Facts:
    """The row that tells which of several nodes failed first, and what became of the others."""
    failed = [outcome for outcome in ordered if outcome.has_failed]
    if len(ordered) == 1 or not failed or all(outcome.node.has(StopRequested) for outcome in failed):
        return {}
    first, *later = failed
    if first.cause.is_for_all:
        return {}
    opening = _OPENINGS[first.state].format(_name(first, starts_sentence=first.state != NodeState.SILENT))
    is_withheld = isinstance(first.cause.reason, Quote) and not with_quotes
    sentences = [opening if is_withheld else f"{opening}: {first.cause.reason.removesuffix('.')}"]
    if later and later[0].state == first.state == NodeState.FAILED:
        lead = later[0].failed_at(run) - first.failed_at(run)
        is_sure = lead > thresholds.CLOCK_SKEW_SECONDS or all(
            run.has_common_clock(it.node) for it in failed[:2]
        )
        doubt = "" if is_sure else ", by clocks that may differ by as much"
        sentences.append(f"{_name(later[0])} failed {format_duration(lead)} later{doubt}")
    others = [outcome.state for outcome in ordered if outcome is not first]
    tally = ", ".join(
        f"{others.count(state)} {text}" for state, text in _OF_OTHERS.items() if state in others
    )
    sentences.append(f"Of {counted(len(others), 'other')}, {tally}")
    stuck = [outcome for outcome in later if outcome.state == NodeState.TORN_DOWN and outcome.node.top]
    if first.state == NodeState.LOST_PEER and stuck:
        sentences.append(f"{_name(stuck[0])} neither failed nor finished, and may have been stuck")
    return {"node": " ".join(f"{sentence}." for sentence in sentences)}


def _name(outcome: Outcome, starts_sentence: bool = True) -> str:
    placed, rank = outcome.node.recording.first(PodPlaced), outcome.rank
    if rank is not None:
        name = f"rank {rank}"
    elif placed:
        name = f"node rank {placed.rank}"
    else:
        return outcome.node.name
    if starts_sentence:
        name = name.capitalize()
    if host := placed.node if placed else outcome.node.name:
        name += f" on {host}"
    return f"{name} (pod {placed.pod})" if placed and placed.pod else name
