"""Whose code a frame is, and its line of source. Only the job's machine can tell, so both are recorded."""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from itertools import islice

from tachograph.record.frames import NOTEBOOK_CELL, Frame, is_own_code, is_well_known, package_of

_MAX_LINE_CHARACTERS = 200
_MAX_FILE_BYTES = 4 * 1024 * 1024
_BUILT_BY_CONDA = b"/conda-bld/", b"/feedstock_root/", b"/croot/"


class Sources:
    """Looks up frames in the job's source files."""

    def __init__(self, started_at: float) -> None:
        """`started_at` is when the job began, in Unix time."""
        self._started_at = started_at
        self._own_packages: dict[tuple[str, str], bool] = {}

    def describe(self, frame: Frame, pid: int) -> Frame:
        """The frame with an absolute path, whether it is the user's own code, and its line of source."""
        file = frame.file
        if not file or file.startswith("<"):
            return frame._replace(own=is_own_code(file))
        if not os.path.isabs(file):
            with suppress(OSError):
                file = os.path.normpath(os.path.join(os.readlink(f"/proc/{pid}/cwd"), file))
        if NOTEBOOK_CELL.search(file):
            with suppress(OSError):
                file = os.path.join(os.path.dirname(file), os.readlink(file))
        own = is_own_code(_as_path(file), self._is_own_package)
        package = package_of(file)
        is_obscure = package is not None and not is_well_known(package)
        source = self._line(_as_path(file), frame.line) if frame.line and (own or is_obscure) else None
        return Frame(file, frame.line, frame.function, source, own)

    def _is_own_package(self, site_packages: str, top_level: str) -> bool:
        key = (site_packages, top_level)
        if key not in self._own_packages:
            self._own_packages[key] = False
            with suppress(OSError):
                self._own_packages[key] = not _came_from_an_index(*key)
        return self._own_packages[key]

    def _line(self, file: str, number: int) -> str | None:
        with suppress(OSError):
            found = os.stat(file)
            # A file that was edited since no longer holds the code that is running. A cell's is never edited.
            if (
                stat.S_ISREG(found.st_mode)
                and found.st_size <= _MAX_FILE_BYTES
                and (found.st_mtime <= self._started_at or NOTEBOOK_CELL.search(file))
            ):
                with open(file, encoding="utf-8-sig", errors="replace") as lines:
                    return (
                        next(islice(lines, max(number, 1) - 1, None), "").strip()[:_MAX_LINE_CHARACTERS]
                        or None
                    )
        return None


def _as_path(file: str) -> str:
    """The name as this locale spells it. The sampler's names are read as UTF-8, whatever the locale."""
    try:
        os.fsencode(file)
    except UnicodeEncodeError:
        return os.fsdecode(file.encode(errors="surrogateescape"))
    return file


def _came_from_an_index(site_packages: str, top_level: str) -> bool:
    """Whether a package was installed from an index, and not from a folder, wheel file or repository."""
    if site_packages == "/usr/lib/python3/dist-packages":
        return True
    name = top_level.removesuffix(".py").lower()
    distributions = [
        entry for entry in os.listdir(site_packages) if entry.endswith((".dist-info", ".egg-info"))
    ]
    for distribution in sorted(distributions, key=lambda entry: not entry.lower().startswith(name)):
        folder = os.path.join(site_packages, distribution)
        if distribution.lower().partition("-")[0] == name or _lists(folder, top_level):
            with suppress(OSError), open(f"{folder}/direct_url.json", "rb") as file:
                origin = file.read()
                return any(mark in origin for mark in _BUILT_BY_CONDA)
            return True
    return False


def _lists(distribution: str, top_level: str) -> bool:
    starts = os.fsencode(top_level) + b"/", os.fsencode(top_level) + b","
    with suppress(OSError), open(f"{distribution}/RECORD", "rb") as lines:
        return any(line.startswith(starts) for line in lines)
    return False
