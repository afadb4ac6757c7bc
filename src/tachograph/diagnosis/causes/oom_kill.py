"""It ran out of memory, and was killed."""

from __future__ import annotations

from dataclasses import replace

from tachograph.analysis import thresholds
from tachograph.analysis.episodes.accumulation import open_ended_burst
from tachograph.analysis.episodes.at_limit import at_limit
from tachograph.analysis.episodes.growth import ended_by_a_spike, is_part_of_the_growth
from tachograph.analysis.episodes.spike import spike_before
from tachograph.analysis.kills import child_kills, fatal_kill
from tachograph.analysis.kills.model import Kill
from tachograph.analysis.kills.usage import fullest_before, outside_usage
from tachograph.analysis.node import NodeModel
from tachograph.analysis.run import RunModel
from tachograph.common.units import format_duration, format_size
from tachograph.diagnosis import wording
from tachograph.diagnosis.blame import Blame, blamed_place
from tachograph.diagnosis.blame_facts import blame_facts
from tachograph.diagnosis.footprint_facts import footprint_advice, footprint_facts
from tachograph.diagnosis.known_stacks import leak_remedy
from tachograph.diagnosis.rules import Cause, Observation, Supporting
from tachograph.diagnosis.verdict import Facts
from tachograph.record.tables import Process

_MIN_SPIKE_SECONDS = 0.1  # a shorter time would print as none


def explain(node: NodeModel, run: RunModel) -> Cause | None:
    kill = fatal_kill(node)
    return _cause(node, kill, {}, with_spike=True) if kill else None


def in_full(
    node: NodeModel, observed: list[Observation], blame: Blame | None
) -> tuple[Cause, list[Observation]]:
    """The cause with the finding that led to the kill and the lines to blame, and the findings it covers."""
    kill = fatal_kill(node)
    assert kill
    leads = {} if ended_by_a_spike(node) else {observation.kind: observation for observation in observed}
    # Growth that the allocator's keeping explains is no leak.
    retention = None if blame and blame.culprits else leads.get("allocator_retention")
    lead = retention or leads.get("memory_growth") or leads.get("cow_growth")
    spike = spike_before(node, kill)
    # Copies show only at each sweep, and so look sudden.
    with_spike = bool(spike and "cow_growth" not in leads and not is_part_of_the_growth(node, spike))
    cause = _cause(node, kill, (lead.facts if lead else {}) | blame_facts(blame), with_spike)
    advice = lead.advice if lead else _burst_advice(node, kill, blame) or cause.advice
    covered = [
        it for it in observed if it is lead or (it.kind == "child_oom_kill" and _is_last_child(node, kill))
    ]
    return replace(cause, advice=advice, origin=blamed_place(node, blame)), covered


def _burst_advice(node: NodeModel, kill: Kill, blame: Blame | None) -> str | None:
    burst = open_ended_burst(node, kill) if blame and blame.culprits else None
    if burst is None:
        return None
    return (
        "That line was still adding to what it held, so the run does not show how much would be enough. "
        f"Unless it was nearly done, more memory only delays the kill. {leak_remedy(burst.largest.stack)}"
    )


def _is_last_child(node: NodeModel, fatal: Kill) -> bool:
    """Whether the last kill of a child is the fatal one, or another by the same monitor."""
    last = child_kills(node)[-1]
    return last is fatal or (last.monitor is not None and last.monitor == fatal.monitor)


def _cause(node: NodeModel, kill: Kill, reasons: Facts, with_spike: bool) -> Cause:
    if kill.monitor:
        facts: Facts = {"error": kill.message} if kill.message else {}
        if kill.process:
            facts["victim"] = wording.victim(kill)
        facts |= _usage(node, kill) | reasons
        reason, advice = f"{wording.killer(kill)} killed a worker", wording.MONITOR_REMEDIES[kill.monitor]
        return Cause("oom_kill", reason, facts, advice, kill.process, kill.monitor)
    facts = {"limit": wording.kill_limit(node, kill), "victim": wording.victim(kill)} | _usage(node, kill)
    if with_spike and (spike := spike_before(node, kill)):
        rise = f"from {format_size(spike.level)} to {format_size(spike.peak)}"
        facts["spike"] = (
            f"It rose {rise} in the last {format_duration(max(_MIN_SPIKE_SECONDS, spike.seconds))}."
        )
    if (full := at_limit(node)) and full.seconds >= thresholds.AT_LIMIT_MIN_SECONDS:
        facts["full"] = Supporting(
            f"It sat at the limit for {format_duration(full.seconds)} before the kill."
        )
    source = wording.kill_source(kill)
    if kill.process is not node.top and node.failed_by_itself:
        source += f" The job then exited with code {node.exit_code}."
    facts |= reasons | {"source": Supporting(source)}
    return Cause("oom_kill", "out of memory", facts, _advice(node, kill), kill.process, "kernel")


def _usage(node: NodeModel, kill: Kill) -> Facts:
    """Who had the memory, where that was more than the victim."""
    sample, outside = fullest_before(node, kill), outside_usage(node, kill)
    facts: Facts = {}
    if sample.memory_seen and (processes := len(sample.rows(Process))) > 1:
        facts["job"] = Supporting(
            f"{format_size(sample.memory_seen)} in {processes} processes, when last sampled"
        )
    if outside.files:
        facts["files"] = (
            f"{format_size(outside.files)} was in /dev/shm or another tmpfs, which counts as memory."
        )
    facts |= footprint_facts(node, kill)
    if outside.neighbours:
        facts["others"] = (
            f"Other processes under the same limit held about {format_size(outside.neighbours)}."
        )
    if outside.rest_of_host:
        facts["others"] = f"The rest of the host held about {format_size(outside.rest_of_host)}."
    return facts


def _advice(node: NodeModel, kill: Kill) -> str:
    outside = outside_usage(node, kill)
    if outside.neighbours or outside.rest_of_host:
        return "Give the job memory of its own, or end what shares it."
    if ours := footprint_advice(node, kill):
        return ours
    if outside.files and kill.limit and kill.final_size < thresholds.MINOR_SHARE * kill.limit:
        return "Write those files to a disk, delete them when they are done with, or ask for more memory."
    return "Ask for more memory, or hold less at once: smaller batches, fewer workers, data in pieces."
