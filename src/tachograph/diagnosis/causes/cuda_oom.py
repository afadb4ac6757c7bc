"""It ran out of GPU memory."""

from __future__ import annotations

from tachograph.diagnosis import gpus
from tachograph.diagnosis.evidence import Evidence
from tachograph.diagnosis.last_words import last_words
from tachograph.diagnosis.verdict import Cause
from tachograph.record.tables import Gpu
from tachograph.units import format_size

_ERROR = (
    r"CUDA (?:error: )?out of memory|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation"
    r"|CU(?:BLAS|DNN)_STATUS_ALLOC_FAILED|Cuda failure (?:2 )?'out of memory'"
    r"|cupy\.cuda\.memory\.OutOfMemoryError|OOM when allocating tensor.*GPU"
)
_XLA_ERROR = r"RESOURCE_EXHAUSTED: Out of memory"  # the same words on a CPU or TPU


def explain(evidence: Evidence) -> Cause | None:
    words = last_words(evidence)
    said = words.quote(_ERROR) or (words.quote(_XLA_ERROR) if evidence.peaks.gpu_memory else None)
    if said is None:
        return None
    facts = {"error": said}
    advice = "Use a smaller batch, mixed precision or activation checkpointing, or a GPU with more memory."
    recent = [
        (gpu.memory_used / gpu.memory_total, key, gpu)
        for sample in evidence.between(evidence.end - 10, evidence.end)
        for key, gpu in sample.rows(Gpu).items()
        if gpu.memory_used and gpu.memory_total and gpu.job_processes
    ]
    if recent:
        _, key, gpu = max(recent, key=lambda reading: reading[0])
        used, total = gpu.memory_used or 0, gpu.memory_total or 0
        share = "" if gpu.job_memory is None else f", {format_size(gpu.job_memory)} of it by this job"
        facts["gpu"] = (
            f"{gpus.label(evidence, key)}: {format_size(used)} of {format_size(total)} used{share}."
        )
        if gpu.job_memory is not None and used - gpu.job_memory > total / 4:
            others = format_size(used - gpu.job_memory)
            advice = f"Other processes held {others} of that GPU: use one that is free."
    return Cause("cuda_oom", "out of GPU memory", facts, advice)
