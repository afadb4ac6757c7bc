"""How another program starts this same tacho."""

from __future__ import annotations

import os
import sys


def own_command() -> list[str]:
    archive = getattr(sys.modules["__main__"].__loader__, "archive", None)  # of `tacho bundle`
    return [sys.executable, *([os.path.abspath(archive)] if archive else ["-m", "tachograph"])]
