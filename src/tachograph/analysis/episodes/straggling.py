"""A rank that the others wait for, step after step.

It is the one that does not wait. Shares of time need no common clock, and hold with NCCL too, where a rank
waits for its peers wherever it waits for its GPU.
"""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from dataclasses import dataclass

from tachograph.analysis import thresholds
from tachograph.analysis.episodes import Recurring, shares
from tachograph.analysis.node import cached
from tachograph.analysis.run import RunModel
from tachograph.analysis.time.lines import LineTime, by_line, times_of_main
from tachograph.analysis.time.mains import Main, TimeSlice, all_mains, loop_seconds, timelines
from tachograph.record.collectives import POINT_TO_POINT, arrivals
from tachograph.record.stacks import WAITED_FOR_CORE

_SAMPLES_PER_SECOND = 10


@dataclass(frozen=True)
class Straggling(Recurring):
    """Times are those of the straggler's node."""

    main: Main
    peers: int
    share: float  # of the time, that they waited for more than it did
    lost_seconds: float
    line: LineTime | None  # at which it spent more than a typical peer
    extra_seconds: float  # by which it did, in the longest episode
    lacked_a_core: bool
    waiting_line: LineTime | None  # that peer's
    others: list[Main]  # that were about as slow
    late_seconds: float | None  # at a typical collective, where clocks allow that to be known


@cached
def straggling(run: RunModel) -> Straggling | None:
    ranks = [main for main in all_mains(run) if main.group]
    if len({main.rank for main in ranks}) < 2:
        return None
    found = {
        main: stretches for main, readings in _readings(run).items() if (stretches := _stretches(readings))
    }
    order = sorted(found, key=lambda main: sum(it.bad_seconds for it in found[main]), reverse=True)
    stretches = [it for it in found[order[0]] if _keeps_step(order[0], it)] if order else []
    if not stretches:
        return None
    main, (start, end, episodes) = order[0], shares.extent(it.episode for it in stretches)
    peers = [it for it in ranks if it not in found and it.is_alive_at(_on(run, it, main, (start + end) / 2))]
    if not peers:
        return None
    peer = next((it for it in peers if it.node is main.node), peers[0])
    own = times_of_main(main, start, end)
    theirs = times_of_main(peer, _on(run, peer, main, start), _on(run, peer, main, end))
    usual = {it.line: it.seconds for it in by_line(theirs)}
    working = by_line(own, lambda it: not main.waits_for_peers(it.activity, it.state))
    line = max(working, key=lambda it: it.seconds - usual.get(it.line, 0), default=None)
    extra = line.seconds - usual.get(line.line, 0) if line else 0
    lost = shares.longest(stretches).bad_seconds
    queued = [sum(it.seconds for it in times if it.state == WAITED_FOR_CORE) for times in (own, theirs)]
    return Straggling(
        start,
        end,
        episodes,
        main,
        len({it.rank for it in peers}),
        shares.share_of(stretches),
        sum(it.bad_seconds for it in stretches),
        line if extra >= thresholds.LINE_SHARE * lost else None,
        extra,
        queued[0] - queued[1] > lost / 2,
        next(iter(by_line(theirs, lambda it: peer.waits_for_peers(it.activity, it.state))), None),
        order[1:],
        _lateness(main, peer, start, end),
    )


def _on(run: RunModel, main: Main, other: Main, time: float) -> float:
    return run.time_on(main.node, run.common_time(other.node, time))


def _readings(run: RunModel) -> dict[Main, list[shares.Reading]]:
    """For each rank, by how much its own work exceeded the mean of its peers'."""
    found = timelines(run)
    grid = max(found.values(), key=lambda slices: slices[-1].end - slices[0].start if slices else 0)
    lead = next(node for node, slices in found.items() if slices is grid)
    cells: list[dict[Main, list[float]]] = [defaultdict(lambda: [0.0, 0.0]) for _ in grid]
    for node, slices in found.items():
        _spread(slices, run.time_on(lead, run.common_time(node, 0)), grid, cells)
    readings = defaultdict(list)
    for cell, seconds in zip(grid, cells):
        working = {main: work / total for main, (work, total) in seconds.items() if total}
        total = sum(working.values())
        for main, share in working.items() if len(working) > 1 else ():
            excess = share - (total - share) / (len(working) - 1)
            start, length = run.time_on(main.node, run.common_time(lead, cell.start)), cell.end - cell.start
            if main.group and start + length > main.group.time:  # before that, it depends on no other
                readings[main].append(shares.reading(start, start + length, excess * length, length))
    return readings


def _spread(
    slices: list[TimeSlice], offset: float, grid: list[TimeSlice], cells: list[dict[Main, list[float]]]
) -> None:
    """Adds each rank's own work, and all its time, to the cells that its slices overlap."""
    index = 0
    for it in slices:
        start, end = it.start + offset, it.end + offset
        amounts = {
            main: (
                loop_seconds(
                    {doing: amount for doing, amount in seconds.items() if not main.waits_for_peers(*doing)}
                ),
                sum(seconds.values()),
            )
            for main, seconds in it.seconds.items()
            if main.group
        }
        while index < len(grid) and grid[index].end <= start:
            index += 1
        for at in range(index, len(grid)):
            if grid[at].start >= end:
                break
            share = (min(end, grid[at].end) - max(start, grid[at].start)) / (end - start)
            for main, (work, total) in amounts.items():
                cells[at][main][0] += share * work
                cells[at][main][1] += share * total


def _stretches(readings: list[shares.Reading]) -> list[shares.Stretch]:
    """Those that the luck of sampling would not give."""
    return [
        it
        for it in shares.episodes_with_share(readings, thresholds.STRAGGLER_SHARE, thresholds.LOST_SECONDS)
        for error in [math.sqrt(1 / (2 * _SAMPLES_PER_SECOND * it.known_seconds))]
        if it.bad_seconds / it.known_seconds >= thresholds.STRAGGLER_ERRORS * error
    ]


def _keeps_step(main: Main, stretch: shares.Stretch) -> bool:
    """Whether it made collectives all through. The stages of a pipeline are not meant to be alike."""
    history, episode = main.node.recording.collectives, stretch.episode
    moments = [episode.start + episode.seconds * part / 3 for part in range(4)]
    ranks = [[it.ranks.get(main.process.id) for it in history.between(time, time)][-1:] for time in moments]
    begun = [found[0].begun if found and found[0] else 0 for found in ranks]
    last = ranks[-1][0] if ranks[-1] else None
    sent = (
        sum(count for site, count in last.counts.items() if site.operation in POINT_TO_POINT) if last else 0
    )
    is_steady = all(new > old for old, new in zip(begun, begun[1:]))
    return is_steady and begun[-1] - begun[0] >= max(thresholds.STRAGGLER_COLLECTIVES, sent)


def _lateness(main: Main, peer: Main, start: float, end: float) -> float | None:
    """By how much it followed a peer on its own node into the collective at which it was latest."""
    if main.node is not peer.node or not main.group or main.group.has_subgroups:
        return None
    states = main.node.recording.collectives.between(max(start, end - thresholds.EPISODE_SECONDS), end)
    by_site = defaultdict(list)
    for calls in arrivals(states).values():
        own, theirs = calls.get(main.process.id), calls.get(peer.process.id)
        if own and theirs and own.site.operation == theirs.site.operation:
            by_site[own.site].append(own.time - theirs.time)
    medians = [
        statistics.median(it) for it in by_site.values() if len(it) >= thresholds.STRAGGLER_COLLECTIVES
    ]
    return max(medians) if medians and max(medians) > thresholds.RESOLUTION_SECONDS else None
