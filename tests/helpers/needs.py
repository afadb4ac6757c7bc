"""Skipping a test whose rig is missing."""

import os
import shutil

import pytest


def missing(what):
    """Skip, or fail in CI, where every rig must be present."""
    message = f"needs {what}"
    if os.environ.get("CI") == "true":
        pytest.fail(message, pytrace=False)
    pytest.skip(message)


def program(name):
    return shutil.which(name) or missing(f"{name}: run `make rigs`")


def root():
    if os.geteuid() != 0:
        missing("root, to make cgroups and mounts")
