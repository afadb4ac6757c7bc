"""`tacho demo`."""

from __future__ import annotations

import subprocess
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tachograph.errors import TachoError
from tachograph.recorder.plan import START_FAILED
from tachograph.targets import abilities

_LIMIT = "256Mi"


def add_arguments(parser: ArgumentParser) -> None:
    """It takes none."""


def execute(arguments: Namespace) -> None:
    ability = abilities.limit("memory")
    if ability.ok:
        _tell(f"running a job that leaks, with --memory {_LIMIT}, until the kernel kills it.")
    else:
        _tell(
            f"no memory limit can be set here ({ability.detail}), so the job will leak without being killed."
        )
    flags = ["--memory", _LIMIT] if ability.ok else []
    job = [sys.executable, str(Path(__file__).parents[1] / "leaky_job.py")]
    tacho = [sys.executable, "-m", "tachograph", "run", "--name", "demo", *flags, "--"]
    if subprocess.run([*tacho, *job], check=False).returncode == START_FAILED:
        raise TachoError("the demo could not start: see `tacho doctor`")


def _tell(text: str) -> None:
    print(f"tacho: {text}", file=sys.stderr, flush=True)
