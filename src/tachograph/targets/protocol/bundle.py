"""The part of tacho that travels to a target: it needs only Python 3.9 there."""

from __future__ import annotations

import hashlib
import io
import os
from functools import cache
from importlib.util import find_spec
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[2]
_STAYS_HOME = {"agent", "cluster", "commands", "dashboard", "export", "gce", "kubernetes", "native", "page"}
_STAYS_HOME |= {"ssh", "timeline", "__pycache__"}


@cache
def files() -> dict[str, Path]:
    """By their names in the bundle."""
    found: dict[str, Path] = {}
    for folder, inner, names in os.walk(_PACKAGE):
        inner[:] = set(inner) - _STAYS_HOME
        inside = folder[len(str(_PACKAGE.parent)) + 1 :]
        found |= {f"{inside}/{name}": Path(folder, name) for name in names if name.endswith((".py", ".so"))}
    bindings = find_spec("pynvml")
    assert bindings and bindings.origin
    return dict(sorted({**found, "pynvml.py": Path(bindings.origin)}.items()))


@cache
def digest() -> str:
    summed = hashlib.sha256()
    for name, path in files().items():
        summed.update(name.encode() + b"\0" + path.read_bytes())
    return summed.hexdigest()[:20]


def archive() -> bytes:
    """A zip that Python can import from, though it starts sooner once unpacked."""
    import zipfile  # a warm launch does not need it

    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as packed:
        for name, path in files().items():
            packed.writestr(zipfile.ZipInfo(name), path.read_bytes(), zipfile.ZIP_DEFLATED)
    return content.getvalue()
