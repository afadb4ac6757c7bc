"""A process other than the top one was killed for want of memory, whatever the job made of that."""

from __future__ import annotations

from tachograph.common.units import format_duration
from tachograph.diagnosis.causes.oom_kill import MONITORS_REMEDIES, limit_text
from tachograph.diagnosis.evidence import Evidence
from tachograph.diagnosis.kills import child_kills, fatal_kill
from tachograph.diagnosis.verdict import Cause, Finding


def find(evidence: Evidence, cause: Cause) -> Finding | None:
    kills = child_kills(evidence)
    if not kills:
        return None
    last = kills[-1]
    kills = [kill for kill in kills if kill.monitor == last.monitor]
    which = "a process" if len(kills) == 1 else f"{len(kills)} processes"
    when = f"{'the last ' if len(kills) > 1 else ''}{format_duration(last.time)} in"
    limit = {} if last.monitor else {"limit": limit_text(evidence, last)}
    facts = {"victim": last.victim_text, **limit, "source": last.source_text}
    advice = MONITORS_REMEDIES[last.monitor] if last.monitor else "Ask for more memory, or use fewer workers."
    if not last.monitor and last is not fatal_kill(evidence):  # Ray and Dask try again, or raise an error
        advice = f"Check that its work was not silently lost. {advice}"
        if cause.kind == "ok" and evidence.is_a_script:
            advice += " With `set -e -o pipefail`, the script would have failed."
    summary = f"{last.killer_text} killed {which} of the job for want of memory, {when}."
    return Finding(
        "child_oom_kill", summary, facts, advice, evidence.node, start=kills[0].time, end=last.time
    )
