"""The figures in a framework's message that it is out of GPU memory."""

from __future__ import annotations

import re
from typing import NamedTuple

from tachograph.common.units import GIB, KIB, MIB

_SIZE = r"(\d{1,15}(?:\.\d+)?) ?([KMG]iB|bytes)"
_UNITS = {"bytes": 1, "KiB": KIB, "MiB": MIB, "GiB": GIB}
_PATTERNS = (
    rf"(?:Tried|trying) to allocate {_SIZE}",
    rf"total capaci?ty of {_SIZE}",  # PyTorch 2.1 misspelled it
    rf"of which {_SIZE} is free",
    rf"this process has {_SIZE}",
    rf"{_SIZE} is allocated by PyTorch",
)


class GpuFigures(NamedTuple):
    """Bytes, or None where the message does not say."""

    tried: int | None
    total: int | None
    free: int | None
    process: int | None  # all that the process had of the GPU
    allocated: int | None


def figures_in(message: str) -> GpuFigures:
    matches = (re.search(pattern, message) for pattern in _PATTERNS)
    return GpuFigures(*(round(float(it[1]) * _UNITS[it[2]]) if it else None for it in matches))
