"""Compiles the heap sampler and the stack reader for every architecture, and takes plotly.js."""

from __future__ import annotations

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

HEAP = Path("src/tachograph/heap")
STACKS = Path("src/tachograph/stacks")
PLOTLY = Path("src/tachograph/dashboard/lib/plotly.min.js")
SHARED_SOURCES = ("cpython.c", "frames.c", "lines.c")  # of the sampler's, which the reader needs too
ARCHITECTURES = ("x86_64", "aarch64")
MIN_GLIBC = "2.17"
FLAGS = (
    *("-std=gnu11", "-O2", "-Wall", "-Wextra", "-s", "-shared", "-fPIC", "-fvisibility=hidden"),
    # The path of a sample runs through most of the files.
    "-flto",
    # Or the compiler may turn the hooks' code into calls to the hooks.
    "-fno-builtin-malloc",
    "-fno-builtin-calloc",
    # On aarch64 the protector needs glibc's loader, which a musl program does not have.
    "-fno-stack-protector",
    "-fomit-frame-pointer",
    # C++ exceptions and thread cancellation unwind through the hooks.
    "-fasynchronous-unwind-tables",
    # Lazy binding would enter the loader from inside malloc.
    "-Wl,-z,now",
)


def compile_library(sources: list[Path], architecture: str, library: Path) -> None:
    target = f"{architecture}-linux-gnu.{MIN_GLIBC}"
    with tempfile.TemporaryDirectory() as scratch:
        built = Path(scratch, library.name)
        command = [sys.executable, "-m", "ziglang", "cc", "-target", target, *FLAGS, "-o", built, *sources]
        subprocess.run(command, check=True, env={"ZIG_GLOBAL_CACHE_DIR": scratch, **os.environ})
        # Replaced, not overwritten: a running job may have the old one mapped.
        staged = library.with_suffix(".new")
        staged.write_bytes(built.read_bytes())
        staged.replace(library)


def build(root: Path) -> list[Path]:
    """Bring the libraries up to date, and return their paths."""
    sampler, reader = (sorted((root / package / "native").glob("*.[ch]")) for package in (HEAP, STACKS))
    inputs = [Path(__file__), *sampler, *reader]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in inputs)).hexdigest()
    folder = root / HEAP / "lib"
    folder.mkdir(exist_ok=True)
    stamp = folder / "sources.sha256"
    sources = {"sampler": sampler, "reader": reader + [it for it in sampler if it.name in SHARED_SOURCES]}
    libraries = {(name, kind): folder / f"{name}-{kind}.so" for name in sources for kind in ARCHITECTURES}
    if not (all(map(Path.exists, [stamp, *libraries.values()])) and stamp.read_text() == digest):
        for (name, architecture), library in libraries.items():
            compile_library([path for path in sources[name] if path.suffix == ".c"], architecture, library)
        stamp.write_text(digest)
    return [*libraries.values(), _take_plotly(root)]


def _take_plotly(root: Path) -> Path:
    """The dashboard needs only this one file, which carries its licence, of a package of 71 MiB."""
    (root / PLOTLY).parent.mkdir(exist_ok=True)
    source = metadata.distribution("plotly").locate_file("plotly/package_data/plotly.min.js")
    return shutil.copyfile(str(source), root / PLOTLY)


class SamplerHook(BuildHookInterface):
    """Builds the libraries, and adds them to the wheel although git ignores them."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        build_data["artifacts"] += [f"/{library.relative_to(root).as_posix()}" for library in build(root)]


if __name__ == "__main__":
    build(Path(__file__).parent)
