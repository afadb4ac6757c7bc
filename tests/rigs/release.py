"""Release 0.1.0, from this repository's history, to start runs that today's code must take over."""

import shutil
import subprocess
from pathlib import Path

import pytest

import tachograph

COMMIT = "abfa9b5"


def unpack(folder):
    """Returns the command prefix under which `tacho` is that release."""
    repository = Path(__file__).parents[2]
    command = ["git", "-C", repository, "archive", COMMIT, "src/tachograph"]
    archive = subprocess.run(command, capture_output=True) if shutil.which("git") else None
    if not archive or archive.returncode:  # even in CI, whose clone may be shallow
        pytest.skip(f"needs git, and the commit {COMMIT}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    shutil.copytree(Path(tachograph.__file__).parent / "heap/lib", folder / "src/tachograph/heap/lib")
    return ["env", f"PYTHONPATH={folder}/src"]
