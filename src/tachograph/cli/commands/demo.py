"""`tacho demo`."""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tachograph.common.errors import START_FAILED_CODE, TachoError
from tachograph.common.log import warn
from tachograph.targets.local import doctor

_MEMORY_LIMIT = "256Mi"


def add_arguments(parser: ArgumentParser) -> None:
    """The demo takes no arguments."""


def execute(arguments: Namespace) -> None:
    check = doctor.limit("memory")
    if check.ok:
        warn(f"running a job that leaks, with --memory {_MEMORY_LIMIT}, until the kernel kills it.")
    else:
        warn(f"no memory limit can be set here ({check.detail}), so the job will leak without being killed.")
    flags = ["--memory", _MEMORY_LIMIT] if check.ok else []
    tacho = [sys.executable, "-m", "tachograph", "run", "--name", "demo", *flags, "--"]
    with tempfile.TemporaryDirectory(prefix="demo-") as folder:
        # Inside our own package, it would not pass for the user's code.
        script = shutil.copy(Path(__file__).parents[1] / "leaky_job.py", Path(folder, "train.py"))
        if subprocess.run([*tacho, sys.executable, script], check=False).returncode == START_FAILED_CODE:
            raise TachoError("the demo could not start: see `tacho doctor`")
