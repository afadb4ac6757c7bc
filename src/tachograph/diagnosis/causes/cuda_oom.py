"""It ran out of GPU memory."""

from __future__ import annotations

from tachograph.analysis import gpus, thresholds
from tachograph.analysis.gpu_failure import GpuFailure, failure_told_by
from tachograph.analysis.node import NodeModel
from tachograph.analysis.output import writers
from tachograph.analysis.output.final_error import FinalError, final_error
from tachograph.analysis.output.gpu_figures import GpuFigures, figures_in
from tachograph.analysis.output.messages import excerpt
from tachograph.analysis.profile import gpu as gpu_profiles
from tachograph.analysis.run import RunModel
from tachograph.common.units import format_size
from tachograph.diagnosis import gpu_facts, places, wording
from tachograph.diagnosis.gpu_facts import USE_LESS
from tachograph.diagnosis.rules import Cause, Supporting
from tachograph.diagnosis.verdict import Facts
from tachograph.gpus.grant import framework_pool
from tachograph.record.tables import Gpu

_REASON = "out of GPU memory"
_ERROR = (
    r"CUDA (?:(?:driver )?error: )?out of memory|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation"
    r"|CU(?:BLAS|DNN)_STATUS_ALLOC_FAILED|Cuda failure (?:2 )?'out of memory'"
    r"|cupy\.cuda\.memory\.OutOfMemoryError|OOM when allocating tensor.*GPU"
    r"|Triton Error \[CUDA\]: out of memory|Failed to CUDA calloc(?: async)? \d+ bytes"
    # On a MIG instance, PyTorch fails as it asks NVML for the figures of its usual message.
    r"|NVML_SUCCESS == r INTERNAL ASSERT FAILED.*CUDACachingAllocator"
)
# XLA and TensorFlow have the same words on a CPU or TPU.
_ON_ANY_DEVICE = (
    r"RESOURCE_EXHAUSTED: (?:Out of memory|Failed to allocate request for)"
    r"|Out of memory while trying to allocate|failed to allocate memory \[Op:"
)
_NAMES_A_GPU = r"GPU_\d+_bfc|device:GPU:\d"
_WITHOUT_LINES = {
    r"RESOURCE_EXHAUSTED|XlaRuntimeError|JaxRuntimeError|ResourceExhaustedError|OOM when|\[Op:": "JAX and "
    "TensorFlow do not tell for which line they allocate.",
    r"cupy\.": "CuPy does not tell for which line it allocates.",
}


def explain(node: NodeModel, run: RunModel) -> Cause | None:
    return explain_error(node, run, final_error(node))


def explain_error(node: NodeModel, run: RunModel, error: FinalError) -> Cause | None:
    grant = gpus.grant(node)
    is_on_a_gpu = node.peaks.gpu_memory or grant.gpus or error.quote(_NAMES_A_GPU)
    said = error.quote(_ERROR) or (error.quote(_ON_ANY_DEVICE) if is_on_a_gpu else None)
    if said is None or error.assertion:
        return None
    figures = figures_in(said.message.text)
    failure = failure_told_by(node, figures, writers.writer_of(node, run, said.message).pid)
    key, gpu = gpus.fullest_at_end(node) or (0, Gpu())
    share = min((part.memory for part in grant.parts if part.memory), default=None)
    if failure:
        brief = excerpt(said.message, said.partition(" GPU ")[0])  # the rest is told by the rows below
        return _with_lines(node, brief, failure, share, bool(grant.gpus))
    facts: Facts = {"error": said}
    if gpu.memory_used and gpu.memory_total:
        own = "" if gpu.job_memory is None else f", {format_size(gpu.job_memory)} of it by this job"
        used = f"{format_size(gpu.memory_used)} of {format_size(gpu.memory_total)}"
        facts["gpu"] = f"{wording.gpu(node, key)}: {used} used{own}."
    facts["filled"], advice = _limit_and_advice(gpu, share, bool(grant.gpus), figures)
    return Cause("cuda_oom", _REASON, facts | _last_holders(node, error), advice)


def _with_lines(node: NodeModel, said: str, failure: GpuFailure, share: int | None, is_booked: bool) -> Cause:
    card, profile = failure.card, failure.profile
    assert profile.device is not None
    facts = {
        "error": said,
        **gpu_facts.failure_facts(failure),
        "gpu": Supporting(wording.gpu(node, profile.device)),
    }
    advice = f"{USE_LESS}, or a GPU with more memory."
    if card.free is not None and failure.asked < card.free - thresholds.GPU_ROUNDING_BYTES:
        facts["filled"], advice = _under_a_cap(share)
    elif failure.reason == "neighbour":
        facts["filled"], advice = _by_a_neighbour(failure.amount, is_booked)
    origin = (
        places.place_in_process(node, failure.pid, failure.stack, profile.time) if failure.stack else None
    )
    advice = gpu_facts.advice(failure) or advice
    return Cause("cuda_oom", _REASON, facts, advice, origin=origin, gpu_failure=failure)


def _last_holders(node: NodeModel, error: FinalError) -> Facts:
    """Where what failed was not an allocation of PyTorch's, its tensors may still be what filled the GPU."""
    if fullest := max(gpu_profiles.at_end(node), key=lambda profile: profile.total, default=None):
        return gpu_facts.holder_facts(fullest)
    return next(({"lines": text} for sign, text in _WITHOUT_LINES.items() if error.quote(sign)), {})


def _under_a_cap(share: int | None) -> tuple[str, str]:
    if share:
        return f"Its share of {format_size(share)}.", f"{USE_LESS}, or ask for more with --gpu-memory."
    return (
        "A limit on the process, it seems: the error says that the GPU had room.",
        "Look for a memory fraction in the job's code or environment, or for an MPS limit.",
    )


def _by_a_neighbour(held: int, is_booked: bool) -> tuple[str, str]:
    remedy = "`tacho gpus` shows whose they are" if is_booked else "take a free one with --gpus 1"
    advice = f"Other processes held {format_size(held)} of that GPU: {remedy}."
    return "A neighbour: the job's own use had not filled the GPU.", advice


def _limit_and_advice(gpu: Gpu, share: int | None, is_booked: bool, said: GpuFigures) -> tuple[str, str]:
    """What ran out: the share, a limit on the process, or the card. And what to do about it."""
    tried, said_free = said.tried or 0, said.free
    wanted = tried + (gpu.job_memory or 0)  # at the least
    card_had_room = said_free is not None and 0 < tried < said_free - thresholds.GPU_ROUNDING_BYTES
    # Where the error itself says that the card was full, being near the share is not enough.
    nearness = 1 if said_free is not None and said_free < tried else thresholds.GPU_NEAR_POOL_SHARE
    if card_had_room or (share and wanted >= nearness * framework_pool(share)):
        return _under_a_cap(share)
    more = f"{USE_LESS}, or {'a larger --gpu-memory' if share else 'a GPU with more memory'}."
    if not gpu.job_memory or not gpu.memory_used or not gpu.memory_total:
        return "The record does not show how much of the GPU was this job's.", more
    others, free = max(0, gpu.memory_used - gpu.job_memory), gpu.memory_total - gpu.memory_used
    margin = (1 - thresholds.GPU_FULL_SHARE) * gpu.memory_total
    was_full = free < max(tried + thresholds.GPU_ROUNDING_BYTES, margin)
    would_fit_alone = wanted < gpu.memory_total - margin
    if was_full and would_fit_alone and others > max(tried - free, margin):
        return _by_a_neighbour(others, is_booked)
    if not share and (not would_fit_alone or others <= margin or was_full):
        return "The job itself.", more
    return "The GPU had room when last read, so the record does not show what filled it.", more
