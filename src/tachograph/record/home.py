"""Where runs live, and who may read them."""

from __future__ import annotations

import os
import pwd
import stat
from contextlib import suppress

_OPEN_TO_WRITE = stat.S_IWGRP | stat.S_IWOTH
_OF_A_TEAM = stat.S_ISGID | stat.S_IRGRP


def home_folder() -> str:
    home = os.environ.get("TACHO_HOME")
    if not home:
        import platformdirs  # absent on a target, where the variable is always set

        home = platformdirs.user_data_dir("tachograph")
    return os.path.abspath(os.path.expanduser(home))


def runs_folder() -> str:
    return os.path.join(home_folder(), "runs")


def own_folder() -> str:
    """For all but runs. In a shared store, each user has one that is closed to the others."""
    if not is_shared(runs_folder()):
        return home_folder()
    folder = os.path.join(runs_folder(), f".user-{os.geteuid()}")
    with suppress(FileExistsError):
        os.mkdir(folder, 0o700)
    if os.lstat(folder).st_uid != os.geteuid():
        raise PermissionError(f"{folder} is another user's: have it removed")
    return folder


def is_shared(runs: str | os.PathLike[str]) -> bool:
    """Whether other users can put runs in that folder."""
    try:
        return bool(os.stat(runs).st_mode & _OPEN_TO_WRITE)
    except OSError:
        return False


def is_foreign(run_folder: str | os.PathLike[str]) -> bool:
    """Whether it is another user's run in a shared store, and so is only data."""
    try:
        return os.lstat(run_folder).st_uid != os.geteuid() and is_shared(os.path.dirname(run_folder))
    except OSError:
        return False


def make_runs_folder(runs: str) -> None:
    """It is open to those to whom its home has been opened, and only a run's owner may remove the run."""
    home = os.path.dirname(runs)
    os.makedirs(home, 0o700, exist_ok=True)
    try:
        os.mkdir(runs, 0o700)
    except FileExistsError:
        found = os.stat(runs)
        if found.st_mode & _OPEN_TO_WRITE and not found.st_mode & stat.S_ISVTX:
            with suppress(PermissionError):
                os.chmod(runs, stat.S_IMODE(found.st_mode) | stat.S_ISVTX)
        return
    opened = os.stat(home)
    if _is_a_teams(opened):
        os.chown(runs, -1, opened.st_gid)
        os.chmod(runs, 0o3770)
    elif opened.st_mode & stat.S_IWOTH:
        os.chmod(runs, 0o1777)


def _is_a_teams(home: os.stat_result) -> bool:
    """A umask of 002 alone opens a folder to its owner's own group, which nobody has asked for."""
    if not home.st_mode & stat.S_IWGRP:
        return False
    with suppress(KeyError):
        return bool(home.st_mode & stat.S_ISGID) or home.st_gid != pwd.getpwuid(home.st_uid).pw_gid
    return bool(home.st_mode & stat.S_ISGID) or home.st_gid != home.st_uid


def is_a_teams(folder: os.stat_result) -> bool:
    """Whether what is made in a folder of the store is for its group to read."""
    return folder.st_mode & _OF_A_TEAM == _OF_A_TEAM


def make_folder(path: str | os.PathLike[str]) -> None:
    """Makes a folder in the store, if need be. A team may read it if it may read the folder above."""
    with suppress(FileExistsError):
        # Open from the start, since a teammate may look in as soon as it has a name.
        os.mkdir(path, 0o750 if is_a_teams(os.stat(os.path.dirname(path))) else 0o700)
        open_to_the_team(path)  # whatever the umask


def open_to_the_team(folder: str | os.PathLike[str]) -> None:
    if is_a_teams(os.stat(os.path.dirname(folder))):
        os.chmod(folder, 0o2750)
