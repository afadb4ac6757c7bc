"""Reads the job's own marks. The job wrote the file, so nothing about it is trusted."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from typing import NamedTuple

from tachograph.marking import MAX_BYTES, MAX_CHARACTERS
from tachograph.record import layout
from tachograph.record.run import Recording

_LINE = re.compile(r"^([0-9]{1,12}\.[0-9]{3}) (.+)\n", re.MULTILINE)


class Mark(NamedTuple):
    """One call of `tachograph.mark`."""

    time: float
    text: str


def read_marks(recording: Recording) -> list[Mark]:
    """A recording's marks, in order of time."""
    content = b""
    with suppress(OSError):
        fd = os.open(recording.folder / layout.MARKS, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        try:
            content = os.pread(fd, MAX_BYTES, 0)
        finally:
            os.close(fd)
    marks = [
        Mark(round(float(uptime) - recording.metadata["uptime_origin"], 3), text[:MAX_CHARACTERS])
        for uptime, text in _LINE.findall(content.decode(errors="replace"))
    ]
    return sorted((mark for mark in marks if mark.time >= 0), key=lambda mark: mark.time)
