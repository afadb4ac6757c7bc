"""Compiles the heap sampler for every architecture, so that one wheel serves all of them."""

from __future__ import annotations

import hashlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

HEAP = Path("src/tachograph/heap")
ARCHITECTURES = ("x86_64", "aarch64")
MIN_GLIBC = "2.17"
FLAGS = (
    *("-std=gnu11", "-O2", "-Wall", "-Wextra", "-s", "-shared", "-fPIC", "-fvisibility=hidden"),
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


def compile_sampler(sources: list[Path], architecture: str, library: Path) -> None:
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
    native = sorted((root / HEAP / "native").glob("*.[ch]"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in [Path(__file__), *native])).hexdigest()
    folder = root / HEAP / "lib"
    folder.mkdir(exist_ok=True)
    stamp = folder / "sources.sha256"
    libraries = {name: folder / f"sampler-{name}.so" for name in ARCHITECTURES}
    if not (all(map(Path.exists, [stamp, *libraries.values()])) and stamp.read_text() == digest):
        for architecture, library in libraries.items():
            compile_sampler([path for path in native if path.suffix == ".c"], architecture, library)
        stamp.write_text(digest)
    return list(libraries.values())


class SamplerHook(BuildHookInterface):
    """Builds the libraries, and adds them to the wheel although git ignores them."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        build_data["artifacts"] += [f"/{library.relative_to(root).as_posix()}" for library in build(root)]


if __name__ == "__main__":
    build(Path(__file__).parent)
