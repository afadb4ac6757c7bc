"""Gives the files that a container has written in a folder to the folder's owner.

A root image's private checkpoint could otherwise be neither fetched nor deleted. Only root may change a
file's owner, so a container does it.
"""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from tachograph.common.errors import TachoError
from tachograph.targets.docker import config, image
from tachograph.targets.docker.engine import Engine

# The owner is read inside, where rootless Docker shows the user as root. No link is followed.
_HAND_BACK = """\
import os, stat, sys
top, is_in_use = os.stat("."), sys.argv[1] == "True"
for _, inner, names, parent in os.fwalk("."):
    for name in inner + names:
        try:
            fd = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)
        except OSError:
            continue
        found, path = os.fstat(fd), "/proc/self/fd/%d" % fd
        is_anothers = found.st_uid != top.st_uid and found.st_dev == top.st_dev
        try:
            if is_anothers and not (is_in_use and found.st_uid):
                os.chown(name, top.st_uid, top.st_gid, dir_fd=parent, follow_symlinks=False)
                if stat.S_ISDIR(found.st_mode) or stat.S_ISREG(found.st_mode):
                    os.chmod(path, found.st_mode & 0o777 | (0o700 if stat.S_ISDIR(found.st_mode) else 0o400))
        except OSError:
            pass
        os.close(fd)
"""


def hand_back(engine: Engine, folder: Path, is_in_use: bool = False) -> None:
    """While a job `is_in_use` of it, only root's files change hands, since root loses no access by that."""
    if not _has_anothers(folder):
        return
    name = f"tacho-hand-back-{os.urandom(6).hex()}"
    # Any image that has run a job will do, and release 0.1.0 did not note which one a job had.
    for image_id, python in image.prepared():
        with suppress(TachoError):
            try:
                engine.create(name, config.for_chore(image_id, python, [_HAND_BACK, str(is_in_use)], folder))
                engine.start(name)
                if engine.wait(name) == 0:
                    return
            finally:
                engine.remove(name)


def _has_anothers(folder: Path) -> bool:
    for parent, inner, names in os.walk(folder):
        for name in inner + names:
            with suppress(OSError):
                if os.lstat(os.path.join(parent, name)).st_uid != os.geteuid():
                    return True
    return False
