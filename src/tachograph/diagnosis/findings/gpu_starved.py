"""A GPU sat idle while the job was busy with something else."""

from __future__ import annotations

from itertools import dropwhile

from tachograph.diagnosis import gpus
from tachograph.diagnosis.evidence import Evidence
from tachograph.diagnosis.findings.cpu_throttled import throttling
from tachograph.diagnosis.timeshare import mean_over_time, span
from tachograph.diagnosis.verdict import Cause, Finding
from tachograph.record.tables import Process

_LOW_UTILIZATION = 30
_SHORTEST_SECONDS = 10


def find(evidence: Evidence, cause: Cause) -> Finding | None:
    means = []
    for key, readings in gpus.held_by_job(evidence).items():
        known = [(time, gpu.utilization) for time, gpu in readings if gpu.utilization is not None]
        working = list(dropwhile(lambda point: point[1] == 0, known))  # before its first kernel it is loading
        if span(working) >= _SHORTEST_SECONDS:
            means.append((mean_over_time(working), key, working[0][0], working[-1][0]))
    if not means or max(means)[0] >= _LOW_UTILIZATION:
        return None
    mean, key, start, end = max(means)
    bottleneck = _bottleneck(evidence, start, end)
    if bottleneck is None:
        return None
    facts = {"gpu": gpus.label(evidence, key), "instead": bottleneck}
    advice = "Feed it faster: more DataLoader workers and CPUs, data decoded beforehand, or larger batches."
    summary = f"{'The busiest' if len(means) > 1 else 'The'} GPU was at work only {mean:.0f}% of the time."
    return Finding("gpu_starved", summary, facts, advice, evidence.node, start=start, end=end)


def _bottleneck(evidence: Evidence, start: float, end: float) -> str | None:
    samples = evidence.between(start, end)
    on_disk = [
        (sample.time, any(process.waits_for_storage for process in sample.rows(Process).values()))
        for sample in samples
    ]
    cores = evidence.cpu_seconds(start, end) / (end - start)
    if throttling(evidence):
        return "The job was held back by its CPU quota."
    if (share := mean_over_time(on_disk)) >= 0.5:
        return f"The job waited for storage {share:.0%} of the time."
    return f"The job kept {cores:.1f} CPU cores busy." if cores >= 0.7 else None
