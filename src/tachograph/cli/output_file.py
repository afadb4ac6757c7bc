"""Where a command's `-o FILE` goes."""

from __future__ import annotations

import os
import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import BinaryIO

from tachograph.common.errors import TachoError


def checked(name: str | None) -> Path | None:
    """The path, once it is known to be writable, or None for stdout.

    It is not opened yet, so a command that fails first leaves the old file as it was.
    """
    if name is None or name == "-":
        return None
    file = Path(name)
    is_writable = (
        os.access(file, os.W_OK)
        if file.exists()
        else file.parent.is_dir() and os.access(file.parent, os.W_OK)
    )
    if file.is_dir() or not is_writable:
        raise TachoError(f"cannot write {name!r}: give -o a file in a folder that you may write to")
    return file


def opened(file: Path | None) -> AbstractContextManager[BinaryIO]:
    """The file opened for writing, or stdout for None."""
    return file.open("wb") if file else nullcontext(sys.stdout.buffer)
