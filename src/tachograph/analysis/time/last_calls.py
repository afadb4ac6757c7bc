"""The last collective that each rank began."""

from __future__ import annotations

from typing import NamedTuple

from tachograph.analysis import thresholds
from tachograph.analysis.node import cached
from tachograph.analysis.run import RunModel
from tachograph.analysis.time.mains import Main, mains_by_node
from tachograph.record.collectives import Collective


class LastCall(NamedTuple):
    """Of a rank's latest process."""

    main: Main
    call: Collective


@cached
def last_calls(run: RunModel) -> list[LastCall]:
    found: dict[int, LastCall] = {}
    for node, mains in mains_by_node(run).items():
        latest = {it.group.rank: it for it in sorted(mains, key=lambda it: it.process.started) if it.group}
        since = min((it.process.last_seen or node.end for it in latest.values()), default=node.end)
        for state in node.recording.collectives.between(since, node.end + thresholds.COLLECTIVES_LAG_SECONDS):
            for rank, main in latest.items():
                if (made := state.ranks.get(main.process.id)) and made.calls:
                    found[rank] = LastCall(main, made.calls[-1])
    return [found[rank] for rank in sorted(found)]
