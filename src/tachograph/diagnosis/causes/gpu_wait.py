"""It is, or was, in the queue for a GPU, and the job never started."""

from __future__ import annotations

from tachograph.diagnosis import gpus
from tachograph.diagnosis.evidence import Evidence
from tachograph.diagnosis.verdict import Cause


def explain(evidence: Evidence) -> Cause | None:
    if evidence.ending and evidence.ending.get("interrupted"):
        by_request = "`tacho stop` ended the wait for a GPU, and the job never started"
        return Cause("stopped", by_request if evidence.events("stop") else evidence.ending["reason"])
    waits = evidence.events("gpu_wait")
    if gpus.is_queued(evidence):
        wish = waits[0]["text"].partition(":\n")[0]
        return Cause("running", wish, {}, "`tacho gpus` shows who holds what.")
    if waits and not evidence.ending and not evidence.events("start", "gpu_share"):
        return Cause("lost", "tacho was killed in the queue for a GPU, and the job never started")
    return None
