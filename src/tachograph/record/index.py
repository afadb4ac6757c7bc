"""A run's `index/`: caches that any reader may write, and anyone may delete."""

from __future__ import annotations

import os
from pathlib import Path

from tachograph.record import layout
from tachograph.record.home import make_folder


def folder_of(recorder_folder: Path) -> Path:
    return recorder_folder.parent.parent / layout.INDEX / recorder_folder.name


def write(path: Path, content: bytes) -> bool:
    """Replaces the file in one step, so that nobody needs a lock. Returns whether it could."""
    index, temporary = path.parent.parent, path.with_name(f"{path.name}.{os.urandom(4).hex()}")
    try:
        # The run's owner could not delete another user's files.
        if index.parent.stat().st_uid != os.geteuid():
            return False
        for folder in (index, path.parent):
            make_folder(folder)
        try:
            with open(layout.open_private(str(temporary)), "wb") as file:
                file.write(content)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError:
        return False
    return True
