"""Gives a container, whose user may be anyone, access to a recorder's folder.

It is open to all while the container runs. The folders above it keep the machine's other users out.
"""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from pathlib import Path

from tachograph.record import home, layout


def grant(folder: Path) -> None:
    folder.mkdir()
    folder.parent.chmod(0o700)
    folder.chmod(layout.SHARED_MODE)
    (folder.parents[1] / layout.MANIFEST).chmod(0o644)


def remove_non_files(folder: Path) -> None:
    """Deletes the links and folders that the container has left. A record has only plain files."""
    for path in folder.iterdir():
        if path.is_symlink() or not path.is_file():
            with suppress(OSError):
                (os.unlink if path.is_symlink() or not path.is_dir() else shutil.rmtree)(path)


def revoke(folder: Path, spare: Path) -> None:
    """Closes the folder again, to all but a team.

    Only root can change a file's owner, so another user's file is replaced by a copy, made at `spare`.
    """
    remove_non_files(folder)
    folder.chmod(0o700)
    if not any(it.stat().st_mode & 0o777 == layout.SHARED_MODE for it in folder.parent.iterdir()):
        home.open_to_the_team(folder.parent)
    home.open_to_the_team(folder)
    is_a_teams = home.is_a_teams(folder.stat())
    for path in folder.iterdir():
        with suppress(OSError):  # with no room for a copy, it can still be read and deleted
            if path.stat().st_uid != folder.stat().st_uid:
                shutil.copy2(path, spare)
                spare.replace(path)
            if is_a_teams:
                os.chown(path, -1, folder.stat().st_gid)
            path.chmod(0o640 if is_a_teams else 0o600)
    spare.unlink(missing_ok=True)
