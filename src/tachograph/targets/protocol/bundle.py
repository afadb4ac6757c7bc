"""The bundle: the part of tacho that travels to a target, where it needs only Python 3.9."""

from __future__ import annotations

import hashlib
import io
import os
from functools import cache
from importlib.util import find_spec
from pathlib import Path

MIN_PYTHON = (3, 9)

# What travels, besides pynvml. `/**` is a package with its subpackages, and `/*` is one without them.
CONTENTS = (
    "tachograph/__init__.py",
    "tachograph/analysis/**",
    "tachograph/cli/*",  # for the verdict that --on-exit is given
    "tachograph/common/**",
    "tachograph/diagnosis/**",
    "tachograph/gpus/**",
    "tachograph/heap/**",
    "tachograph/job/**",
    "tachograph/marking.py",
    "tachograph/profiling/**",
    "tachograph/record/**",
    "tachograph/recorder/**",
    "tachograph/remote/**",
    "tachograph/stacks/**",
    "tachograph/system/**",
    "tachograph/targets/*",
    "tachograph/targets/docker/**",
    "tachograph/targets/local/**",
    "tachograph/targets/protocol/**",
    "tachograph/targets/slurm/**",
)

# The name of `remote/entry.py` in the bundle. It is the only name that code outside the bundle relies on.
ENTRY_MODULE = "tacho_entry"
# The bundle of release 0.1.0 has no such module. These are the entries that its running jobs are asked by.
_ENTRIES_OF_0_1_0 = {
    "container_request": "from tachograph.station.container import answer",
    "pod_exec": "from tachograph.station.pod.visitor import main",
}

_ROOT = Path(__file__).resolve().parents[3]
_DIGEST_LENGTH = 20


def entry_code(function: str, arguments: str = "") -> str:
    """Python that calls a function of `remote/entry.py`, in the bundle that is on `sys.path`."""
    code = f"from {ENTRY_MODULE} import {function} as entry"
    if older := _ENTRIES_OF_0_1_0.get(function):
        code = f"try:\n    {code}\nexcept ImportError:\n    {older} as entry"
    return f"{code}\nentry({arguments})\n"


@cache
def files() -> dict[str, Path]:
    """The bundle's files, by their names in it."""
    bindings = find_spec("pynvml")
    assert bindings and bindings.origin
    found = {"pynvml.py": Path(bindings.origin), f"{ENTRY_MODULE}.py": _ROOT / "tachograph/remote/entry.py"}
    for pattern in CONTENTS:
        package, _, depth = pattern.rpartition("/")
        if depth not in ("*", "**"):
            found[pattern] = _ROOT / pattern
            continue
        for folder, inner, names in os.walk(_ROOT / package):
            inner[:] = [name for name in inner if depth == "**" and name != "__pycache__"]
            inside = os.path.relpath(folder, _ROOT)
            found |= {
                f"{inside}/{name}": Path(folder, name) for name in names if name.endswith((".py", ".so"))
            }
    return dict(sorted(found.items()))


@cache
def digest() -> str:
    summed = hashlib.sha256()
    for name, path in files().items():
        summed.update(name.encode() + b"\0" + path.read_bytes())
    return summed.hexdigest()[:_DIGEST_LENGTH]


def archive() -> bytes:
    """A zip that Python can import from, though it starts sooner once unpacked."""
    import zipfile  # a warm launch does not need it

    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as packed:
        for name, path in files().items():
            packed.writestr(zipfile.ZipInfo(name), path.read_bytes(), zipfile.ZIP_DEFLATED)
    return content.getvalue()
