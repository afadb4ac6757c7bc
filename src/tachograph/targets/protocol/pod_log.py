"""What tacho and its pods agree on: the settings that are sent, and the log that brings the record back."""

from __future__ import annotations

import binascii
import json
import re
import zlib
from typing import Any, NamedTuple

from tachograph.common.units import MIB, TIB

# Below the pod's own folder.
SENT = "sent"
CLAIM = "claim"
HOME_ON_CLAIM = f"{CLAIM}/tachograph"
SETTINGS_FILE, FOLDER_FILE = "job.json", "folder.gz"

# With no claim, the sidecar keeps the pod's outputs until an `exec` with this flag, or so long after any.
COLLECTED, COLLECTION_SECONDS = "collected", 120

RANK_VARIABLE = "JOB_COMPLETION_INDEX"
ADDRESS_VARIABLE = "TACHO_POD_IP"

_MARK = b"tacho1 "
_FILE_NAME = re.compile(r"\w[\w.]*")
_MAX_CONTENT_BYTES = 16 * MIB  # of one line, decompressed
_MAX_OFFSET_BYTES = TIB
_COMPRESSION_LEVEL = 3  # the sidecar has little CPU


class PodSettings(NamedTuple):
    """What a pod is told of its run, in a Secret."""

    job: dict[str, Any]  # whose command is given as the container's arguments instead
    run_id: str
    interval: float
    name: str  # of the Job and its Service
    tag: str  # with a pod's rank, it names the recorder's folder in every copy of the record
    password: str  # with which the sidecars know each other
    folder: str | None  # the working folder's name, unless the image's own is kept
    grant_variable: str | None


class Piece(NamedTuple):
    """Bytes of one of a recorder's files."""

    name: str
    offset: int
    data: bytes


class PodLogLine(NamedTuple):
    """One line of a sidecar's log, which carries pieces of the record."""

    sender: str  # new each time that the sidecar starts
    number: int  # so that lost lines show
    sent_at: float  # by the node's clock
    time: float  # on the record's clock
    pieces: list[Piece]
    is_last: bool = False
    is_short: bool = False  # the job ended before all of its record could be sent

    def encode(self) -> bytes:
        places = [(name, offset, len(data)) for name, offset, data in self.pieces]
        header = json.dumps([*self[:4], places, *self[5:]], separators=(",", ":")).encode()
        content = b"".join([header, b"\n", *(piece.data for piece in self.pieces)])
        return _MARK + binascii.b2a_base64(zlib.compress(content, _COMPRESSION_LEVEL))

    @classmethod
    def decode(cls, text: bytes) -> PodLogLine | None:
        """Parses a line. None for anything else in the log, such as a line that rotation has cut."""
        if not text.startswith(_MARK):
            return None
        try:
            stream = zlib.decompressobj()
            content = stream.decompress(binascii.a2b_base64(text[len(_MARK) :]), _MAX_CONTENT_BYTES)
            header, _, data = content.partition(b"\n")
            sender, number, sent_at, time, places, is_last, is_short, *_ = json.loads(header)
            pieces, start = [], 0
            for name, offset, size in places:
                if not _FILE_NAME.fullmatch(name) or not 0 <= offset < _MAX_OFFSET_BYTES:
                    return None
                pieces.append(Piece(name, int(offset), data[start : start + size]))
                start += size
            line = cls(str(sender), int(number), float(sent_at), float(time), pieces, is_last, is_short)
        except (ValueError, TypeError, zlib.error):
            return None
        return line if stream.eof else None


def recorder_name(tag: str, rank: int) -> str:
    return f"{tag}_{rank}"
