"""Names the user's own files in a verdict, where the job ran a copy or a mount of their folder."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

from tachograph.common.errors import TachoError
from tachograph.record.frames import INSTALLED
from tachograph.record.run import StoredRun

_T = TypeVar("_T")
_VERBATIM = ("source", "error", "command")  # the job's own text


def with_own_paths(run: StoredRun, value: _T) -> _T:
    """Changes each `file`, and each FILE:LINE in a sentence. Other paths, as of a full disk, are left."""
    folders: dict[str, str] = {}
    with suppress(TachoError, OSError):  # a damaged placement costs only this
        for placement in run.placements():
            if isinstance(paths := placement.state.get("paths"), dict):
                folders |= paths
    if not folders:
        return value
    # A run that overlaps with another has a numbered folder.
    inside = rf"({'|'.join(map(re.escape, sorted(folders, reverse=True)))})(?:\.\d+)?/"
    whole, in_sentence = re.compile(rf"^{inside}(.*)"), re.compile(rf"(?<![\w./-]){inside}([^:\n]*)(?=:\d)")

    def own(found: re.Match[str]) -> str:
        # An environment that was installed there is not in the user's folder.
        return found[0] if INSTALLED.match(found[0]) else os.path.join(str(folders[found[1]]), found[2])

    def changed(it: Any, key: str = "") -> Any:
        if isinstance(it, str) and key not in _VERBATIM:
            text = (whole if key == "file" and it.startswith("/") else in_sentence).sub(own, it)
            return it if text == it else type(it)(text)
        if isinstance(it, list):
            return [changed(item) for item in it]
        if isinstance(it, dict):
            return {name: changed(item, name) for name, item in it.items()}
        if is_dataclass(it) and not isinstance(it, type):
            return replace(it, **{f.name: changed(getattr(it, f.name), f.name) for f in fields(it)})
        return it

    result: _T = changed(value)
    return result
