"""It is, or was, in the queue for a GPU, and the job never started."""

from __future__ import annotations

from tachograph.diagnosis.evidence import Evidence
from tachograph.diagnosis.verdict import Cause


def explain(evidence: Evidence) -> Cause | None:
    if evidence.ending and evidence.ending.get("interrupted"):
        return Cause("stopped", evidence.ending["reason"])
    waits = evidence.events("gpu_wait")
    if not waits or evidence.ending or evidence.events("start", "gpu_share"):
        return None
    if not evidence.is_running:
        return Cause("lost", "tacho was killed in the queue for a GPU, and the job never started")
    wish = waits[0]["text"].partition(":\n")[0]
    return Cause(
        "running", f"the job has not started, and is {wish}", {}, "`tacho gpus` shows who holds what."
    )
