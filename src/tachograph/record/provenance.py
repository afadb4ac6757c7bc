"""What a job was run with, as lines of JSON of which later ones add to earlier ones. No secret is stored."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from typing import Any

from tachograph.record import layout, schema
from tachograph.record.event_log import LineWriter

# The variables that tune ML libraries (docs/diff.md).
_PREFIXES = (
    "ACCELERATE_ CUBLAS_ CUDA_ CUDNN_ FI_ GLOO_ GOMP_ JAX_ KMP_ MALLOC_ MKL_ NCCL_ NUMEXPR_ NVTE_ OMP_ "
    "OPENBLAS_ PYTORCH_ TF_ TORCH_ TORCHDYNAMO_ TORCHINDUCTOR_ TRITON_ UCX_ VLLM_ XLA_"
)
_NAMES = "NVIDIA_TF32_OVERRIDE PYTHONHASHSEED PYTHONOPTIMIZE RAYON_NUM_THREADS TOKENIZERS_PARALLELISM"
# Terraform shares TensorFlow's prefix, and its inputs may be secrets under any name.
_OF_TERRAFORM = ("TF_CLI_", "TF_HTTP_", "TF_VAR_")
_CREDENTIAL = re.compile(r"(?i)auth|cert|cookie|cred|key|pass|priv|pwd|secret|session|sign|token|webhook")
# A command has flags such as --max-tokens and --tokenizer, which are no secrets.
_SECRET_FLAG = re.compile(
    r"(?i)(?:^|[-_.])(?:auth|credentials?|(?:api|access)?key|passw(?:or)?d|pwd|secret|token|webhook)$"
)
_IN_A_URL = re.compile(r"(?<=://)[^/\s@]+(?=@)|(?<=[?])[^\s]*=[^\s]*")
_MAX_VALUE_CHARACTERS = 500
_HIDDEN = "***"


def tuning_variables(env: Mapping[str, str]) -> dict[str, str]:
    def is_listed(name: str) -> bool:
        may_be_secret = name.startswith(_OF_TERRAFORM) or _CREDENTIAL.search(name)
        return name in _NAMES.split() or (name.startswith(tuple(_PREFIXES.split())) and not may_be_secret)

    kept = {name: value for name, value in env.items() if is_listed(name) and "://" not in value}
    return {name: kept[name][:_MAX_VALUE_CHARACTERS] for name in sorted(kept)}


def without_secrets(command: Iterable[str]) -> list[str]:
    """Hides the value of each flag whose name suggests a credential, and a URL's password and query."""
    shown, is_value = [], False
    for word in command:
        name, equals, _ = word.partition("=")
        is_secret = bool(_SECRET_FLAG.search(name))
        if is_value and not word.startswith("--"):
            word = _HIDDEN
        elif len(word.split()) > 1:  # a script for `sh -c`
            word = "".join(_in_a_script(word))
        elif is_secret and equals:
            word = f"{name}={_HIDDEN}"
        shown.append(_IN_A_URL.sub(_HIDDEN, word) if "://" in word else word)
        is_value = is_secret and not equals and name.startswith("-")
    return shown


def _in_a_script(script: str) -> list[str]:
    parts = re.split(r"(\s+)", script)
    parts[::2] = without_secrets(parts[::2])
    return parts


def add(folder: str | os.PathLike[str], **fields: Any) -> None:
    """The folder is a recorder's, or the run's for what only the user's own machine knows."""
    with closing(LineWriter(os.path.join(folder, layout.PROVENANCE))) as writer:
        writer.queue_line(fields)
        writer.flush()


def read(*folders: str | os.PathLike[str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for folder in folders:
        with suppress(OSError), open(os.path.join(folder, layout.PROVENANCE), "rb") as file:
            for line in file:
                found |= schema.parse(line, schema.is_provenance) or {}
    return found
