"""Release 0.1.0, from this repository's history, to start runs that today's code must take over."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.helpers.heap_jobs import compile_c

COMMIT = "abfa9b5"


def unpack(folder):
    """Returns the command prefix under which `tacho` is that release."""
    repository = Path(__file__).parents[2]
    command = ["git", "-C", repository, "archive", COMMIT, "src/tachograph"]
    archive = subprocess.run(command, capture_output=True) if shutil.which("git") else None
    if not archive or archive.returncode:  # even in CI, whose clone may be shallow
        pytest.skip(f"needs git, and the commit {COMMIT}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    heap = folder / "src/tachograph/heap"
    (heap / "lib").mkdir()
    flags = ["-shared", "-fPIC", "-fvisibility=hidden", "-fno-builtin", "-Wl,-z,now"]
    compile_c(heap / f"lib/sampler-{os.uname().machine}.so", *flags, *heap.glob("native/*.c"))
    return ["env", f"PYTHONPATH={folder}/src"]
