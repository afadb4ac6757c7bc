"""It ran out of GPU memory."""

from __future__ import annotations

import re
from contextlib import suppress

from tachograph.common.units import GIB, KIB, MIB, format_size
from tachograph.diagnosis import gpus
from tachograph.diagnosis.evidence import Evidence
from tachograph.diagnosis.last_words import last_words
from tachograph.diagnosis.verdict import Cause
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
_ROUNDING_BYTES = 32 * MIB  # allocators ask the driver for a little more than they say
_USE_LESS = "Use a smaller batch, mixed precision or activation checkpointing"


def explain(evidence: Evidence) -> Cause | None:
    words, grant = last_words(evidence), gpus.grant(evidence)
    said = words.quote(_ERROR) or (
        words.quote(_XLA_ERROR) if evidence.peaks.gpu_memory or grant.gpus else None
    )
    if said is None:
        return None
    facts = {"error": said}
    key, gpu = _fullest(evidence)
    if gpu.memory_used and gpu.memory_total:
        own = "" if gpu.job_memory is None else f", {format_size(gpu.job_memory)} of it by this job"
        used = f"{format_size(gpu.memory_used)} of {format_size(gpu.memory_total)}"
        facts["gpu"] = f"{gpus.label(evidence, key)}: {used} used{own}."
    share = min((part.memory for part in grant.parts if part.memory), default=None)
    facts["filled"], advice = _what_ran_out(gpu, share, bool(grant.gpus), said)
    return Cause("cuda_oom", "out of GPU memory", facts, advice)


def _fullest(evidence: Evidence) -> tuple[int, Gpu]:
    """Of the job's GPUs in its last moments."""
    granted = {portion.uuid for portion in gpus.grant(evidence).gpus}
    keys = {event["id"] for event in evidence.events("gpu") if event["uuid"] in granted}
    recent = [
        (bool(gpu.job_processes), gpu.memory_used / gpu.memory_total, key, gpu)
        for sample in evidence.between(evidence.end - 10, evidence.end)
        for key, gpu in sample.rows(Gpu).items()
        if gpu.memory_used and gpu.memory_total and (gpu.job_processes or key in keys)
    ]
    return max(recent, key=lambda reading: reading[:2])[2:] if recent else (0, Gpu())


def _what_ran_out(gpu: Gpu, share: int | None, is_booked: bool, said: str) -> tuple[str, str]:
    """And the advice."""
    tried, total = _size(_TRIED, said), gpu.memory_total or 0
    wanted = (gpu.job_memory or 0) + tried
    said_free = _size(_FREE, said)
    card_had_room = 0 < tried < said_free - _ROUNDING_BYTES
    # Where the error itself says that the card was full, being near the share is not enough.
    nearness = 1 if re.search(_FREE, said) and said_free < tried else 0.9
    if share and (card_had_room or wanted >= nearness * framework_pool(share)):
        return f"Its share of {format_size(share)}.", f"{_USE_LESS}, or ask for more with --gpu-memory."
    if card_had_room:
        return (
            "A limit on the process, it seems: the error says that the GPU had room.",
            "Look for a memory fraction in the job's code or environment, or for an MPS limit.",
        )
    more = f"{_USE_LESS}, or {'a larger --gpu-memory' if share else 'a GPU with more memory'}."
    if not gpu.job_memory:
        return "The record does not show how much of the GPU was this job's.", more
    others, free = max(0, (gpu.memory_used or 0) - gpu.job_memory), total - (gpu.memory_used or 0)
    was_full = free < max(tried + _ROUNDING_BYTES, total / 20)
    if was_full and wanted < 0.95 * total and others > max(tried - free, total / 20):
        held = f"Other processes held {format_size(others)} of that GPU"
        remedy = "`tacho gpus` shows whose they are" if is_booked else "take a free one with --gpus 1"
        return "A neighbour: the job's own use had not filled the GPU.", f"{held}: {remedy}."
    if not share and (wanted >= 0.95 * total or others <= total / 20 or was_full):
        return "The job itself.", more
    return "The GPU had room when last read, so the record does not show what filled it.", more


def _size(pattern: str, said: str) -> int:
    with suppress(ValueError):
        if match := re.search(pattern, said):
            return round(float(match[1]) * _UNITS[match[2]])
    return 0
