"""The environment that makes a job keep to its grant."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tachograph.common.units import MIB
from tachograph.gpus import visible
from tachograph.gpus.grant import Grant, framework_pool
from tachograph.gpus.mps import PIPE_VARIABLE

UUIDS = "TACHO_GPU_UUIDS"
MPS_MEMORY, MPS_COMPUTE = "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT", "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"
# PyTorch before 2.10 fails on this option in PYTORCH_CUDA_ALLOC_CONF, and ignores the newer variable.
TORCH, TORCH_OPTION = "PYTORCH_ALLOC_CONF", "per_process_memory_fraction"
JAX = "XLA_PYTHON_CLIENT_MEM_FRACTION"
# For the frameworks that take a limit only from the job's own code or flags: TensorFlow and vLLM.
FRACTION, MIB_LIMIT = "TACHO_GPU_FRACTION", "TACHO_GPU_MIB"
_TENSORFLOW_GROWTH = "TF_FORCE_GPU_ALLOW_GROWTH"
_FRACTION_STEPS = 10_000  # a fraction is rounded down to four decimals


def variables(grant: Grant, env: Mapping[str, str], numbers: Sequence[int] | None = None) -> dict[str, str]:
    """What to add to the job's environment, `env`. `numbers` are its GPUs' in bus order, where it runs."""
    uuids = ",".join(portion.uuid for portion in grant.gpus)
    added = {UUIDS: uuids, visible.VARIABLE: uuids}
    # DeepSpeed and older vLLM take only numbers. But MIG instances have none, and MPS gives its own.
    if numbers is not None and not grant.mps_pipe and "MIG-" not in uuids:
        added |= {visible.VARIABLE: ",".join(map(str, numbers)), visible.ORDER_VARIABLE: visible.BUS_ORDER}
    return added | _for_frameworks(grant, env) | _for_mps(grant, env)


def users_own(env: Mapping[str, str], enclosing: Grant) -> dict[str, str]:
    """`env` without what was set for the share of the job that started this run."""
    ours = _for_frameworks(enclosing, {}) | _for_mps(enclosing, {})
    own = {name: value for name, value in env.items() if ours.get(name) != value}
    if TORCH in own and TORCH in ours:
        own[TORCH] = own[TORCH].removesuffix(f",{ours[TORCH]}")
    return own


def _for_frameworks(grant: Grant, env: Mapping[str, str]) -> dict[str, str]:
    pools = [
        (framework_pool(part.memory), part.memory_total)
        for part in grant.parts
        if part.memory and part.memory_total
    ]
    if not pools:
        return {}
    # Frameworks take one setting for all GPUs, so the smallest must do.
    fraction = max(1, min(_FRACTION_STEPS * pool // total for pool, total in pools)) / _FRACTION_STEPS
    added = {FRACTION: str(fraction), MIB_LIMIT: str(max(1, min(pool for pool, _ in pools) // MIB))}
    if TORCH_OPTION not in env.get(TORCH, "") and "PYTORCH_CUDA_ALLOC_CONF" not in env:  # which would win
        added[TORCH] = ",".join(filter(None, (env.get(TORCH), f"{TORCH_OPTION}:{fraction}")))
    if JAX not in env and "XLA_CLIENT_MEM_FRACTION" not in env:  # JAX refuses to have both
        added[JAX] = str(fraction)
    if _TENSORFLOW_GROWTH not in env:  # or it would first try for the whole card
        added[_TENSORFLOW_GROWTH] = "true"
    return added


def _for_mps(grant: Grant, env: Mapping[str, str]) -> dict[str, str]:
    if not grant.mps_pipe:
        return {PIPE_VARIABLE: "/nonexistent"} if grant.avoid_mps else {}
    added = {PIPE_VARIABLE: grant.mps_pipe}
    if limits := [f"{part.uuid}={max(1, part.memory // MIB)}M" for part in grant.parts if part.memory]:
        added[MPS_MEMORY] = ",".join(limits)
    if compute := min((part.compute for part in grant.parts if part.compute), default=None):
        own = env.get(MPS_COMPUTE, "")
        added[MPS_COMPUTE] = own if own.isdecimal() and 0 < float(own) < compute else str(compute)
    return added
