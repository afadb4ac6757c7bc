"""`tacho demo`."""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tachograph.cli.own_command import own_command
from tachograph.common.errors import START_FAILED_CODE, TachoError
from tachograph.common.log import warn
from tachograph.targets.local import doctor

_MEMORY_LIMIT, _STALL_TIMEOUT = "256Mi", "6s"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("fault", nargs="?", choices=list(_FLAGS), default="leak", help="default: leak")


def execute(arguments: Namespace) -> None:
    tacho = [*own_command(), "run", "--name", "demo", *_FLAGS[arguments.fault](), "--"]
    with tempfile.TemporaryDirectory(prefix="demo-") as folder:
        # Inside our own package, it would not pass for the user's code.
        script = shutil.copy(
            Path(__file__).parents[1] / f"demos/{arguments.fault}.py", Path(folder, "train.py")
        )
        if subprocess.run([*tacho, sys.executable, script], check=False).returncode == START_FAILED_CODE:
            raise TachoError("the demo could not start: see `tacho doctor`")


def _leak() -> list[str]:
    check = doctor.limit("memory")
    if not check.ok:
        warn(f"no memory limit can be set here ({check.detail}), so the job will leak without being killed.")
        return []
    warn(f"running a job that leaks, with --memory {_MEMORY_LIMIT}, until the kernel kills it.")
    return ["--memory", _MEMORY_LIMIT]


def _hang() -> list[str]:
    warn(f"running a job that deadlocks, with --stall-timeout {_STALL_TIMEOUT}.")
    return ["--stall-timeout", _STALL_TIMEOUT]


def _slow() -> list[str]:
    warn("running a job whose steps get slower.")
    return []


_FLAGS = {"leak": _leak, "hang": _hang, "slow": _slow}
