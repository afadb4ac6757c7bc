"""Whether running a job again can help, and what to change for that."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from tachograph.analysis import gpus, thresholds
from tachograph.analysis.node import NodeModel
from tachograph.common.units import size_flag
from tachograph.diagnosis.diagnose import Diagnosis
from tachograph.diagnosis.verdict import Verdict
from tachograph.gpus.shares import AVOID_VARIABLE
from tachograph.gpus.xids import needs_reset
from tachograph.job.spec import Job
from tachograph.record.events import GpuFound, GpuLost, XidReported
from tachograph.record.run import Recording
from tachograph.record.tables import Host

_KUEUE_LABEL = "kueue.x-k8s.io/queue-name"
_HOPELESS = {
    "stopped": "it was stopped on purpose",
    "signal": "someone ended it",
    "time_limit": "its time is up",
    "lost": "the record does not show how it ended, or that it did",
    "start_failed": "it could not start",
    "collective_error": "ranks whose collectives do not match would do the same again",
}


class Decision(NamedTuple):
    """`job` is the next attempt, or None if there should be none."""

    job: Job | None
    reason: str


def decide(job: Job, diagnosis: Diagnosis, recordings: list[Recording]) -> Decision:
    verdict = diagnosis.verdict
    nodes = [NodeModel(it) for it in recordings if it.place.node == verdict.node]
    if verdict.cause == "hang" or (verdict.cause == "collective_error" and diagnosis.may_pass):
        return Decision(job, "a hang may not come again")
    if verdict.cause == "evicted":
        if any(it.slurm for it in recordings) or _KUEUE_LABEL in job.kubernetes.labels:
            return Decision(None, "after an eviction, its scheduler starts it again")
        return Decision(job, "the eviction was not its fault")
    if verdict.cause == "gpu_fault":
        return _on_another_gpu(job, nodes)
    if verdict.cause == "oom_kill":
        return _with_more_memory(job, verdict, nodes)
    return Decision(None, _HOPELESS.get(verdict.cause, "it would fail the same way again"))


def _on_another_gpu(job: Job, nodes: list[NodeModel]) -> Decision:
    if not job.resources.gpu_count:
        return Decision(None, "it would get the same GPU, since it books none with --gpus")
    faulty = set(filter(None, job.env.get(AVOID_VARIABLE, "").split(",")))
    for node in nodes:
        keys = {it.id for it in node.events(GpuLost)} | {
            it.id for it in node.events(XidReported) if needs_reset(it.xid)
        }
        named = {it.uuid for it in node.events(GpuFound) if it.id in keys and it.uuid}
        faulty |= named or {portion.uuid for portion in gpus.grant(node).gpus}
    return Decision(replace(job, env=job.env | {AVOID_VARIABLE: ",".join(sorted(faulty))}), "on another GPU")


def _with_more_memory(job: Job, verdict: Verdict, nodes: list[NodeModel]) -> Decision:
    asked, limit, wanted = job.resources.memory, verdict.peak.memory_limit, verdict.suggested.memory
    if wanted is None:
        return Decision(None, "its memory was still growing, so a higher limit would only delay the kill")
    if not asked or not limit or abs(asked - limit) > thresholds.SAME_LIMIT_BYTES or wanted <= asked:
        return Decision(None, "the limit that it hit is not one that --memory set")
    free = [it.row(Host).memory_available for node in nodes for it in node.samples[:1]]
    if any(size is not None and size < wanted for size in free):
        return Decision(None, f"it needs about {size_flag(wanted)}, which its machine does not have free")
    return Decision(
        replace(job, resources=replace(job.resources, memory=wanted)), f"with --memory {size_flag(wanted)}"
    )
