"""Outcomes that need no explaining."""

from __future__ import annotations

from tachograph.diagnosis.evidence import Evidence
from tachograph.diagnosis.verdict import Cause


def not_started(evidence: Evidence) -> Cause | None:
    failures = evidence.events("start_failed")
    return Cause("start_failed", failures[0]["reason"]) if failures else None


def running(evidence: Evidence) -> Cause | None:
    return Cause("running", "") if evidence.is_running else None


def succeeded(evidence: Evidence) -> Cause | None:
    return Cause("ok", "") if evidence.status == 0 else None
