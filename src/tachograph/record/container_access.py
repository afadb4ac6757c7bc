"""A recorder's folder that is lent to a container, whose user may be anyone.

It is open to all while it is lent. The folders above it keep the machine's other users out.
"""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from pathlib import Path

from tachograph.record import layout


def lend(folder: Path) -> None:
    folder.mkdir()
    folder.parent.chmod(0o700)
    folder.chmod(layout.LENT_MODE)
    (folder.parents[1] / layout.MANIFEST).chmod(0o644)


def drop_oddities(folder: Path) -> None:
    """A record has only plain files."""
    for path in folder.iterdir():
        if path.is_symlink() or not path.is_file():
            with suppress(OSError):
                (os.unlink if path.is_symlink() or not path.is_dir() else shutil.rmtree)(path)


def take_back(folder: Path, spare: Path) -> None:
    """Only root can change a file's owner, so another user's file is replaced by a copy, made at `spare`."""
    drop_oddities(folder)
    folder.chmod(0o700)
    for path in folder.iterdir():
        with suppress(OSError):  # with no room for a copy, it can still be read and deleted
            if path.stat().st_uid != folder.stat().st_uid:
                shutil.copy2(path, spare)
                spare.replace(path)
            path.chmod(0o600)
    spare.unlink(missing_ok=True)
