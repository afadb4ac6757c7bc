"""Finds the rigs, and skips a test whose rig is missing."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RIGS = ROOT / ".rigs"


def missing(what):
    """Skip, or fail in CI, where every rig must be present."""
    message = f"needs {what}"
    if os.environ.get("CI") == "true":
        pytest.fail(message, pytrace=False)
    pytest.skip(message)


def program(name):
    return shutil.which(name) or missing(f"{name}: run `make rigs`")


def rig(name):
    """The path of something that `make rigs` puts in `.rigs`."""
    return RIGS / name if (RIGS / name).exists() else missing(f".rigs/{name}: run `make rigs`")


def root():
    if os.geteuid() != 0:
        missing("root, to make cgroups and mounts")
