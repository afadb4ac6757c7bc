"""The commit that a folder is at. No program that its repository names is run."""

from __future__ import annotations

import os
import re
import subprocess
from contextlib import suppress

_TIMEOUT_SECONDS = 20


def state_of(folder: str) -> dict[str, str | bool]:
    """`commit`, and whether tracked files differ from it as `dirty`. Either is absent where it is unknown."""
    found: dict[str, str | bool] = {}
    with suppress(OSError, subprocess.SubprocessError):
        found["commit"] = _git(folder, "rev-parse", "--verify", "HEAD").strip()
        filters = set(re.findall(r"(?m)^(filter\..+)\.\w+$", _git(folder, "config", "--list", "--name-only")))
        unset = [
            "core.fsmonitor=false",
            *(f"{it}.{key}=" for it in filters for key in ("clean", "process", "required")),
        ]
        flags = [word for setting in unset for word in ("-c", setting)]
        found["dirty"] = bool(
            _git(folder, *flags, "status", "--porcelain", "-uno", "--ignore-submodules=dirty")
        )
    return found


def _git(folder: str, *arguments: str) -> str:
    return subprocess.check_output(
        ["git", "-C", folder, *arguments],
        env={**os.environ, "GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1"},
        stdin=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        errors="replace",
        timeout=_TIMEOUT_SECONDS,
    )
