"""Messages between tacho and its `remote` on a target: a line of JSON, and then `size` bytes."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from tachograph.common.errors import TachoError
from tachograph.targets.base import NoRoom, NotStarted

CHUNK_BYTES = 1024 * 1024

_ERRORS = {kind.__name__: kind for kind in (NoRoom, NotStarted)}


class WireMessage(NamedTuple):
    """One message: JSON fields, and any bytes that follow them."""

    fields: dict[str, Any]
    data: bytes = b""


class Hangup(Exception):
    """The other end has gone. What arrived whole still counts."""


class Wire:
    """Sends and receives messages over a pair of streams."""

    def __init__(self, source: IO[bytes], sink: IO[bytes]) -> None:
        self._source, self._sink = source, sink

    def send(self, fields: dict[str, Any], data: bytes = b"") -> None:
        try:
            self._sink.write(json.dumps([fields, len(data)]).encode() + b"\n" + data)
            self._sink.flush()
        except OSError:
            raise Hangup from None

    def receive(self) -> WireMessage:
        line = self._source.readline()
        if not line.endswith(b"\n"):
            raise Hangup
        fields, size = json.loads(line)
        data = self._source.read(size)
        if len(data) < size:
            raise Hangup
        return WireMessage(fields, data)

    def send_all(self, messages: Iterator[WireMessage]) -> None:
        for message in messages:
            self.send(*message)
        self.send({"end": True})

    def send_error(self, error: Exception) -> None:
        self.send({"error": str(error), "kind": type(error).__name__})

    def receive_all(self) -> Iterator[WireMessage]:
        """Yields the messages of one reply, or raises the error that was sent in place of the rest."""
        while "end" not in (message := self.receive()).fields:
            if "error" in message.fields:
                raise _ERRORS.get(message.fields["kind"], TachoError)(message.fields["error"])
            yield message
