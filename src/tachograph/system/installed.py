"""Another Python's version and packages, read from its files. Nothing of it is run."""

from __future__ import annotations

import glob
import mmap
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress

_DISTRIBUTION = re.compile(r"([^-]+)-([^-]+?)(?:-py[\d.]+)?\.(?:dist|egg)-info")
_MAX_PACKAGES = 2000


def describe(executable: str, env: Mapping[str, str]) -> dict[str, object]:
    """`python` and `packages`. The path by which Python was started tells its virtual environment."""
    real, home = os.path.realpath(executable), os.path.dirname(os.path.dirname(executable))
    base, settings = os.path.dirname(os.path.dirname(real)), ""
    with suppress(OSError), open(os.path.join(home, "pyvenv.cfg"), errors="replace") as file:
        settings = file.read()
    named = re.search(
        r"python(3\.\d+)",
        " ".join([os.path.basename(real), *glob.glob(f"{glob.escape(home)}/lib/python3.*")]),
    )
    if not named:
        return {}
    site = f"lib/python{named[1]}/site-packages"
    folders = [*env.get("PYTHONPATH", "").split(":"), *([f"{home}/{site}"] if settings else [])]
    if not settings or re.search(r"(?i)include-system-site-packages *= *true", settings):
        user = [] if env.get("PYTHONNOUSERSITE") else [f"{env.get('HOME')}/.local/{site}"]
        debian = [f"{base}/local/lib/python{named[1]}/dist-packages", f"{base}/lib/python3/dist-packages"]
        folders += [*user, f"{base}/{site}", *debian]
    binaries = [real, *glob.glob(f"{glob.escape(base)}/lib*/libpython{named[1]}*.so.1.0")]
    return {"python": _version_in(binaries, named[1]), "packages": _packages_in(filter(None, folders))}


def _version_in(binaries: list[str], minor: str) -> str:
    # The linker may have made it the end of another string.
    pattern = re.compile(rb"(%s\.\d+(?:(?:a|b|rc)\d+)?\+?)\0" % re.escape(minor).encode())
    for path in binaries:
        with (
            suppress(OSError, ValueError),
            open(path, "rb") as file,
            mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data,
        ):
            at = data.find(b"%s." % minor.encode())
            while at >= 0:
                if found := pattern.match(data[at : at + len("-3.100.100rc10+-")]):
                    return found[1].decode()
                at = data.find(b"%s." % minor.encode(), at + 1)
    return minor


def _packages_in(folders: Iterable[str]) -> dict[str, str]:
    versions: dict[str, str] = {}
    for folder in folders:
        with suppress(OSError):
            for found in filter(None, map(_DISTRIBUTION.fullmatch, sorted(os.listdir(folder)))):
                versions.setdefault(re.sub(r"[_.]+", "-", found[1]).lower(), found[2])
    return dict(sorted(versions.items())[:_MAX_PACKAGES])
