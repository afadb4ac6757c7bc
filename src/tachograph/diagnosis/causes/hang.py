"""`--stall-timeout` ended it."""

from __future__ import annotations

from tachograph.analysis.episodes import Episode
from tachograph.analysis.node import NodeModel
from tachograph.analysis.run import RunModel
from tachograph.analysis.time.mains import all_mains
from tachograph.common.units import format_duration
from tachograph.diagnosis import hangs
from tachograph.diagnosis.findings import stalls
from tachograph.diagnosis.rules import Cause
from tachograph.record.events import StallTimedOut


def explain(node: NodeModel, run: RunModel) -> Cause | None:
    ended = node.recording.first(StallTimedOut)
    if ended is None:
        return None
    has_peers = any(main.group for main in all_mains(run) if main.node is node)
    found = stalls.whereabouts_in(run, node, Episode(ended.since, ended.time), has_peers)
    reason = f"it made no progress for {format_duration(ended.time - ended.since)}"
    facts = {"ended": f"By --stall-timeout {format_duration(ended.timeout)}."}
    if not found:
        return Cause("hang", reason, facts, stalls.USUAL_ADVICE, is_for_all=True)
    hang = hangs.explain(found)
    reason += f": {hang.reason}" if hang.reason and hang.is_certain else ""
    advice = hang.advice or stalls.USUAL_ADVICE
    return Cause("hang", reason, hang.facts | facts, advice, origin=hang.origin, is_for_all=not hang.origin)
