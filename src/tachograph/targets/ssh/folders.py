"""The working folder's way to the far machine."""

from __future__ import annotations

import os
from pathlib import Path

from tachograph.common.log import warn
from tachograph.common.units import MIB, counted, format_size
from tachograph.targets.protocol import transfer
from tachograph.targets.protocol.transfer import FileEntry
from tachograph.targets.ssh.connection import Connection

_WORTH_TELLING = 20 * MIB


def send(
    connection: Connection, folder: str, top: Path, files: dict[str, os.stat_result], outputs: tuple[str, ...]
) -> None:
    entries = {name: FileEntry.of(status) for name, status in files.items()}
    request = {"verb": "compare", "folder": folder, "entries": entries, "outputs": outputs}
    (reply,) = connection.call(request)
    for note in reply.fields["notes"]:
        warn(ascii(note)[1:-1])
    # A fresh checkout changes every file's time, and few files' bytes.
    differing: dict[str, str | None] = {
        name: checksum for name, checksum in reply.fields["differing"].items() if name in entries
    }
    same = {
        name: (entries[name], checksum)
        for name, checksum in differing.items()
        if checksum and checksum == transfer.checksum(top / name)
    }
    changed = sorted(differing.keys() - same.keys())
    if (size := sum(entries[name].size for name in changed)) > _WORTH_TELLING:
        warn(f"sending {counted(len(changed), 'file')}, {format_size(size)}")
    if differing:
        list(
            connection.call(
                {"verb": "store", "folder": folder, "same": same}, transfer.contents(top, changed)
            )
        )
