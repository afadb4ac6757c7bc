"""Findings about host memory."""

from __future__ import annotations

from tachograph.analysis import thresholds
from tachograph.analysis.episodes import Episode
from tachograph.analysis.episodes import growth as growths
from tachograph.analysis.episodes.copy_on_write import copy_on_write
from tachograph.analysis.episodes.host_pressure import host_pressure
from tachograph.analysis.episodes.retention import retention
from tachograph.analysis.kills import child_kills, fatal_kill
from tachograph.analysis.node import NodeModel
from tachograph.analysis.profile import heap
from tachograph.analysis.run import RunModel
from tachograph.common.units import format_duration, format_rate, format_size
from tachograph.diagnosis import wording
from tachograph.diagnosis.blame import blamed_place, for_growth, for_kill
from tachograph.diagnosis.findings import recurrence
from tachograph.diagnosis.footprint_facts import footprint_advice
from tachograph.diagnosis.known_stacks import leak_remedy
from tachograph.diagnosis.rules import Cause, Observation, Supporting


def memory_growth(node: NodeModel, run: RunModel, cause: Cause) -> Observation | None:
    growth, copied = growths.job_growth(node), copy_on_write(node)
    if growth and copied and copied.size > thresholds.COPIES_EXPLAIN_GROWTH_SHARE * growth.amount:
        return None
    growth = growth or growths.tmpfs_growth(node)
    if growth is None or growths.is_the_spike_itself(node, growth):
        return None
    reserved = sum(entry.requested for entry in growths.reservations_being_filled(node, growth))
    by_spike = growths.ended_by_a_spike(node)
    if reserved and (cause.kind == "ok" or by_spike):
        return None
    is_from_start = growth.start < thresholds.GROWTH_FROM_START_SHARE * growth.seconds
    since = "the start" if is_from_start else f"{format_duration(growth.start)} in"
    rate = format_rate(growth.rate, growth.seconds)
    facts = {"growth": f"{rate}, steadily, since {since}"}
    if grower := growths.main_grower(node, growth):
        facts["grower"] = Supporting(f"{grower[0].label} grew by {format_size(grower[1])}")
    if node.is_running and (remaining := growths.seconds_left(node)) is not None:
        facts["limit"] = f"At this rate, full in about {format_duration(remaining)}."
    blamed = for_growth(growth)
    if reserved:
        advice = (
            f"It is filling {format_size(reserved)} that it had asked for earlier. Make room for all of that."
        )
    else:
        was_cut_short = any(growths.ended_in(growth, kill) for kill in child_kills(node))
        is_fatal = (cause.kind == "oom_kill" or was_cut_short) and not by_spike
        outcome = "a higher limit only delays the kill" if is_fatal else "a longer run will need more"
        remedy = leak_remedy(blamed.culprits[0].stack if blamed and blamed.culprits else ())
        advice = f"Unless it is meant to pile up, this is a leak: {outcome}. {remedy}"
    what = "Files in /dev/shm or another tmpfs" if growth.is_in_files else "Memory"
    summary, origin = (
        f"{what} grew steadily, by {rate}.",
        blamed_place(node, blamed, grower[0] if grower else None),
    )
    return Observation("memory_growth", summary, facts, advice, growth, origin=origin)


def cow_growth(node: NodeModel, run: RunModel, cause: Cause) -> Observation | None:
    copied = copy_on_write(node)
    if copied is None:
        return None
    facts = {
        "copies": f"{copied.processes} processes came to hold {format_size(copied.size)} more "
        f"in {format_duration(copied.seconds)}, though none of them allocated it"
    }
    advice = (
        "A forked worker copies each page that it writes to, and merely reading a Python object writes its "
        "reference count. Keep the dataset in NumPy, Arrow or a mapped file instead of lists and dicts, "
        "or use fewer workers."
    )
    summary = f"Forked workers copied {format_size(copied.size)} of their parent's memory."
    freed = heap.at(node, copied.start).account.retained
    if freed >= thresholds.COPIES_OF_FREED_SHARE * copied.size:
        summary = f"Forked processes copied {format_size(copied.size)} of the memory that they shared."
        facts["freed"] = (
            f"The allocator was keeping {format_size(freed)} that had been freed, which they shared too."
        )
        advice = (
            "Freed pages are copied as they are used again. MALLOC_MMAP_THRESHOLD_=65536 gives them back "
            f"before the fork. If copies remain, look at the dataset. {advice}"
        )
    return Observation("cow_growth", summary, facts, advice, copied)


def allocator_retention(node: NodeModel, run: RunModel, cause: Cause) -> Observation | None:
    kept = retention(node)
    if kept is None:
        return None
    facts = {"kept": f"{format_size(kept.retained)} of the job's {format_size(kept.memory)} is free heap."}
    advice = (
        "A few live blocks pin the freed ones around them. Set MALLOC_MMAP_THRESHOLD_=65536, "
        "call malloc_trim(0) after freeing a lot, or preload jemalloc."
    )
    summary = f"The allocator keeps {format_size(kept.retained)} that the job has freed."
    return Observation("allocator_retention", summary, facts, advice, Episode(node.end, node.end))


def child_oom_kill(node: NodeModel, run: RunModel, cause: Cause) -> Observation | None:
    """A process other than the top one ran out of memory and was killed, whatever the job made of that."""
    kills = child_kills(node)
    if not kills:
        return None
    last = kills[-1]
    kills = [kill for kill in kills if kill.monitor == last.monitor]
    which = "a process" if len(kills) == 1 else f"{len(kills)} processes"
    when = f"{'the last ' if len(kills) > 1 else ''}{format_duration(last.time)} in"
    limit = {} if last.monitor else {"limit": wording.kill_limit(node, last)}
    facts = {"victim": wording.victim(last), **limit, "source": Supporting(wording.kill_source(last))}
    growth = growths.job_growth(node)
    if growth and growths.ended_in(growth, last) and not growths.ended_by_a_spike(node):
        blamed, advice = for_growth(growth), "Memory had been growing, so more would only delay the kill."
    else:
        blamed = for_kill(node, last, is_fatal=cause.kind == "oom_kill")
        advice = footprint_advice(node, last) or "Ask for more memory, or use fewer workers."
        advice = wording.MONITOR_REMEDIES[last.monitor] if last.monitor else advice
    if not last.monitor and last is not fatal_kill(node):  # Ray and Dask try again, or raise an error
        advice = f"Check that its work was not silently lost. {advice}"
        if cause.kind == "ok" and node.is_a_script:
            advice += " With `set -e -o pipefail`, the script would have failed."
    summary = f"{wording.killer(last)} killed {which} of the job, {when}: out of memory."
    episode, origin = Episode(kills[0].time, last.time), blamed_place(node, blamed, last.process)
    return Observation("child_oom_kill", summary, facts, advice, episode, origin=origin)


def host_memory_pressure(node: NodeModel, run: RunModel, cause: Cause) -> Observation | None:
    short = host_pressure(node)
    if short is None:
        return None
    facts = recurrence.when(short.episodes)
    advice = "Hold less, or run fewer things on this machine at once."
    if short.host_memory is not None and short.job_memory is not None:
        facts["host"] = (
            f"At the worst, {format_size(short.available)} of {format_size(short.host_memory)} was "
            f"available, and this job held {format_size(short.job_memory)}."
        )
        if short.job_memory > thresholds.MOSTLY_OURS_SHARE * (short.host_memory - short.available):
            advice = "Hold less, or use a larger machine."
        else:
            advice = "Run fewer things on this machine at once."
    summary = f"The host was short of memory {recurrence.how_long(short.episodes, short.short_seconds)}."
    return Observation("host_memory_pressure", summary, facts, advice, short, episodes=short.episodes)
