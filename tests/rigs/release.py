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
    _create_files_readable(folder / "src/tachograph/record/layout.py")
    return ["env", f"PYTHONPATH={folder}/src"]


def _create_files_readable(layout):
    """The release makes a container's file private and then opens it up.

    Its own launcher, if not root, fails when it reads in between. The files end up the same.
    """
    source, private = layout.read_text(), "os.O_APPEND, 0o600)"
    assert source.count(private) == 1
    readable = "os.O_APPEND, 0o644 if os.stat(os.path.dirname(path)).st_mode & 0o777 == LENT_MODE else 0o600)"
    layout.write_text(source.replace(private, readable))
