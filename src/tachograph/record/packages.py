"""Tells installed packages by their files' paths."""

from __future__ import annotations

import re

INSTALLED = re.compile(r"(.*/(?:site|dist)-packages)/([^/]+)")
# Often built from source or installed from a wheel file, and so liable to pass for the user's own.
_WELL_KNOWN = (
    "IPython PIL _pytest accelerate apex bitsandbytes click cupy dask datasets deepspeed diffusers "
    "distributed fire flash_attn flax hydra ipykernel ipykernel_launcher jax jaxlib joblib keras "
    "lightning matplotlib numba numpy pandas peft pluggy polars pyarrow pytest pytorch_lightning ray "
    "scipy sklearn tachograph tensorflow timm torch torchaudio torchvision tornado tqdm traitlets "
    "transformer_engine transformers triton typer uvicorn vllm wandb xformers "
)


def package_of(file: str) -> str | None:
    """The top-level package of an installed file."""
    found = INSTALLED.match(file)
    return found[2].removesuffix(".py") if found else None


def is_well_known(package: str) -> bool:
    return package in _WELL_KNOWN.split()


def looks_like_own_code(file: str) -> bool:
    """For a traceback or a stack dump, where the path is all there is to go by."""
    return "/lib/python" not in file and not file.startswith("<")
