"""`tacho bundle`."""

from __future__ import annotations

import hashlib
import io
import zipfile
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from tachograph.cli import output_file
from tachograph.common.log import warn
from tachograph.common.units import format_size

# What running, explaining and listing jobs import, by distribution. All are pure Python.
_LIBRARIES = {
    "nvidia-ml-py": "pynvml",
    "pathspec": "pathspec",
    "platformdirs": "platformdirs",
    "ruamel.yaml": "ruamel.yaml",
}
_PACKAGE = Path(__file__).parents[2]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", metavar="FILE", required=True, help="such as tacho.pyz; - is stdout"
    )


def execute(arguments: Namespace) -> None:
    file, content = output_file.checked(arguments.output), _archive()
    with output_file.opened(file) as output:
        output.write(content)
    if file and file.is_file():
        mode = file.stat().st_mode
        file.chmod(mode | (mode & 0o444) >> 2)
        warn(f"wrote {file} ({format_size(len(content))}). Use it as `python3 {file.name} run -- COMMAND`.")


def _archive() -> bytes:
    files = {"__main__.py": (_PACKAGE / "cli/unpack.py").read_bytes(), **dict(sorted(_files()))}
    files["digest"] = hashlib.sha256(repr(files).encode()).hexdigest()[:20].encode()
    content = io.BytesIO()
    content.write(b"#!/usr/bin/env python3\n")
    with zipfile.ZipFile(content, "w") as packed:
        for name, data in files.items():
            packed.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return content.getvalue()


def _files() -> Iterator[tuple[str, bytes]]:
    for module in ("tachograph", *_LIBRARIES.values()):
        spec = find_spec(module)
        assert spec and spec.origin
        origin, name = Path(spec.origin), module.replace(".", "/")
        if not spec.submodule_search_locations:
            yield f"{name}.py", origin.read_bytes()
            continue
        for path in origin.parent.rglob("*"):
            is_code = path.suffix == ".py" or (module == "tachograph" and path.suffix == ".so")
            if is_code or path.parent == _PACKAGE / "profiling/page":
                yield f"{name}/{path.relative_to(origin.parent)}", path.read_bytes()
    for library in _LIBRARIES:
        for found in metadata.distributions(name=library):
            for it in found.files or ():
                if it.name.upper().startswith(("LICEN", "COPYING")):
                    yield f"licences/{library}/{it.name}", it.read_binary()
