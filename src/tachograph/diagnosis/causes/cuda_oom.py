"""It ran out of GPU memory."""

from __future__ import annotations

import re
from contextlib import suppress

from tachograph.analysis import gpus, thresholds
from tachograph.analysis.node import NodeModel
from tachograph.analysis.output.final_error import final_error
from tachograph.analysis.run import RunModel
from tachograph.common.units import GIB, KIB, MIB, format_size
from tachograph.diagnosis import wording
from tachograph.diagnosis.rules import Cause
from tachograph.diagnosis.verdict import Facts
from tachograph.gpus.grant import framework_pool
from tachograph.record.tables import Gpu

_ERROR = (
    r"CUDA (?:error: )?out of memory|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation"
    r"|CU(?:BLAS|DNN)_STATUS_ALLOC_FAILED|Cuda failure (?:2 )?'out of memory'"
    r"|cupy\.cuda\.memory\.OutOfMemoryError|OOM when allocating tensor.*GPU"
)
_XLA_ERROR = r"RESOURCE_EXHAUSTED: Out of memory"  # the same words on a CPU or TPU
_SIZE = r"([\d.]+) ?([KMG]iB|bytes)"
_TRIED, _FREE = rf"(?:Tried|trying) to allocate {_SIZE}", rf"of which {_SIZE} is free"
_UNITS = {"bytes": 1, "KiB": KIB, "MiB": MIB, "GiB": GIB}
_USE_LESS = "Use a smaller batch, mixed precision or activation checkpointing"


def explain(node: NodeModel, run: RunModel) -> Cause | None:
    error, grant = final_error(node), gpus.grant(node)
    said = error.quote(_ERROR) or (error.quote(_XLA_ERROR) if node.peaks.gpu_memory or grant.gpus else None)
    if said is None:
        return None
    facts: Facts = {"error": said}
    key, gpu = gpus.fullest_at_end(node) or (0, Gpu())
    if gpu.memory_used and gpu.memory_total:
        own = "" if gpu.job_memory is None else f", {format_size(gpu.job_memory)} of it by this job"
        used = f"{format_size(gpu.memory_used)} of {format_size(gpu.memory_total)}"
        facts["gpu"] = f"{wording.gpu(node, key)}: {used} used{own}."
    share = min((part.memory for part in grant.parts if part.memory), default=None)
    facts["filled"], advice = _limit_and_advice(gpu, share, bool(grant.gpus), said)
    return Cause("cuda_oom", "out of GPU memory", facts, advice)


def _limit_and_advice(gpu: Gpu, share: int | None, is_booked: bool, said: str) -> tuple[str, str]:
    """What ran out: the share, a limit on the process, or the card. And what to do about it."""
    tried, said_free = _size(_TRIED, said) or 0, _size(_FREE, said)
    wanted = tried + (gpu.job_memory or 0)  # at the least
    card_had_room = said_free is not None and 0 < tried < said_free - thresholds.GPU_ROUNDING_BYTES
    # Where the error itself says that the card was full, being near the share is not enough.
    nearness = 1 if said_free is not None and said_free < tried else thresholds.GPU_NEAR_POOL_SHARE
    if share and (card_had_room or wanted >= nearness * framework_pool(share)):
        return f"Its share of {format_size(share)}.", f"{_USE_LESS}, or ask for more with --gpu-memory."
    if card_had_room:
        return (
            "A limit on the process, it seems: the error says that the GPU had room.",
            "Look for a memory fraction in the job's code or environment, or for an MPS limit.",
        )
    more = f"{_USE_LESS}, or {'a larger --gpu-memory' if share else 'a GPU with more memory'}."
    if not gpu.job_memory or not gpu.memory_used or not gpu.memory_total:
        return "The record does not show how much of the GPU was this job's.", more
    others, free = max(0, gpu.memory_used - gpu.job_memory), gpu.memory_total - gpu.memory_used
    margin = (1 - thresholds.GPU_FULL_SHARE) * gpu.memory_total
    was_full = free < max(tried + thresholds.GPU_ROUNDING_BYTES, margin)
    would_fit_alone = wanted < gpu.memory_total - margin
    if was_full and would_fit_alone and others > max(tried - free, margin):
        held = f"Other processes held {format_size(others)} of that GPU"
        remedy = "`tacho gpus` shows whose they are" if is_booked else "take a free one with --gpus 1"
        return "A neighbour: the job's own use had not filled the GPU.", f"{held}: {remedy}."
    if not share and (not would_fit_alone or others <= margin or was_full):
        return "The job itself.", more
    return "The GPU had room when last read, so the record does not show what filled it.", more


def _size(pattern: str, said: str) -> int | None:
    with suppress(ValueError):
        if match := re.search(pattern, said):
            return round(float(match[1]) * _UNITS[match[2]])
    return None
