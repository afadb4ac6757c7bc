"""Words for how often a finding's trouble came, and for how long."""

from __future__ import annotations

from collections.abc import Sequence

from tachograph.analysis.episodes import Episode
from tachograph.common.units import format_duration
from tachograph.diagnosis.verdict import Facts


def how_long(episodes: Sequence[Episode], seconds: float | None = None) -> str:
    """It completes a summary. `seconds` is the trouble's own time, where that is less than the episodes'."""
    total = format_duration(sum(episode.seconds for episode in episodes) if seconds is None else seconds)
    return f"for {total}" if len(episodes) == 1 else f"for {total} in all, in {len(episodes):,} episodes"


def when(episodes: Sequence[Episode]) -> Facts:
    start, end = format_duration(episodes[0].start), format_duration(episodes[-1].end)
    if len(episodes) == 1:
        return {"when": f"From {start} in."}
    longest = max(episodes, key=lambda episode: episode.seconds)
    return {
        "when": f"Between {start} and {end} in. The longest lasted {format_duration(longest.seconds)}, "
        f"from {format_duration(longest.start)} in."
    }
