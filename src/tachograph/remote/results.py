"""The outputs that a run has left in its working folder."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tachograph.remote import working_folder
from tachograph.remote.launching import Launch
from tachograph.targets.protocol import transfer
from tachograph.targets.protocol.transfer import FileEntry
from tachograph.targets.protocol.wire import WireMessage


def list_outputs(launch: Launch, folder: str, outputs: list[str]) -> Iterator[WireMessage]:
    """Not what earlier runs left, which the user may since have changed or deleted."""
    origin = launch.origin()
    top, entries = working_folder.path_of(origin.folder or folder), {}
    for path in sorted({path for output in outputs for path in _matching(top, output)} - {top}):
        with suppress(FileNotFoundError):
            status = path.lstat()
            is_plain = stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
            if is_plain and status.st_ctime_ns >= origin.launched:
                entries[str(path.relative_to(top))] = FileEntry.of(status)
    yield WireMessage({"entries": entries})


def _matching(top: Path, output: str) -> Iterator[Path]:
    # Only a whole part can be **.
    pattern = "/".join(part if part == "**" else re.sub(r"\*+", "*", part) for part in output.split("/"))
    for match in [top] if output == "." else top.glob(pattern):
        if not match.is_dir():
            yield match
        # A match that is a link to a folder is followed, as results are often kept on a larger disk.
        for parent, inner, names in os.walk(match):
            inner[:] = [name for name in inner if not transfer.stays_behind(f"{parent}/{name}")]
            yield from (Path(parent, name) for name in inner + names)


def load(launch: Launch, folder: str, names: list[str]) -> Iterator[WireMessage]:
    return transfer.contents(working_folder.path_of(launch.origin().folder or folder), names)
