"""What tensors are for, as far as the stack that allocated them shows."""

from __future__ import annotations

from functools import lru_cache
from typing import Literal, Optional

from tachograph.record.frames import Frame, Stack

Holding = Literal["weights", "gradients", "optimizer state", "activations"]

_MAX_CACHED_STACKS = 4096
_LOADERS = "from_pretrained", "load_state_dict", "load_checkpoint_in_model", "set_module_tensor_to_device"
_OPTIMIZERS = "/torch/optim/", "/bitsandbytes/optim/", "/deepspeed/ops/adam/", "/apex/optimizers/"


@lru_cache(maxsize=_MAX_CACHED_STACKS)
def holding_of(stack: Stack) -> Optional[Holding]:  # noqa: UP045
    """The innermost frame that tells decides, since an optimizer may call a closure that runs the model."""
    return next(filter(None, map(_told_by, stack)), None)


def _told_by(frame: Frame) -> Holding | None:
    if "/torch/nn/modules/" in frame.file and frame.function in ("__init__", "_apply"):
        return "weights"
    if frame.function in _LOADERS:
        return "optimizer state" if "/optim/" in frame.file else "weights"
    if any(folder in frame.file for folder in _OPTIMIZERS):
        return "optimizer state"
    if "/torch/autograd/" in frame.file and frame.function in ("backward", "grad"):
        return "gradients"
    if frame.file.endswith("/torch/nn/modules/module.py") and frame.function == "_call_impl":
        return "activations"
    return None
