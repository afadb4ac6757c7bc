"""Outcomes that need no explaining."""

from __future__ import annotations

import time

from tachograph.diagnosis.evidence import Evidence
from tachograph.diagnosis.kills import hides_a_kill
from tachograph.diagnosis.verdict import Cause


def not_started(evidence: Evidence) -> Cause | None:
    failures = evidence.events("start_failed")
    return Cause("start_failed", failures[0]["reason"]) if failures else None


def running(evidence: Evidence) -> Cause | None:
    if not evidence.is_running:
        return None
    for silence in evidence.events("out_of_reach"):
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(evidence.recording.last_written_at()))
        return Cause(
            "running", f"it was last heard from at {when}, and may have ended", {"target": silence["reason"]}
        )
    return Cause("running", "")


def succeeded(evidence: Evidence) -> Cause | None:
    if evidence.status != 0:
        return None
    return Cause("ok", "exit code 0, but a process was killed for want of memory" * hides_a_kill(evidence))
