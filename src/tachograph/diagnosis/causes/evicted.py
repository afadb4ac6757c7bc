"""The platform took the machine or the pod away. A target records that it did."""

from __future__ import annotations

from tachograph.diagnosis.evidence import Evidence
from tachograph.diagnosis.verdict import Cause


def explain(evidence: Evidence) -> Cause | None:
    for event in evidence.events("evicted")[:1]:
        facts = {"source": event["detail"]} if event.get("detail") else {}
        advice = event.get("advice") or "Save checkpoints often, and start it again from the last one."
        return Cause("evicted", event["reason"], facts, advice, evidence.victim(evidence.top), event["by"])
    return None
