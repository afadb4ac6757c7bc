"""Tachograph's own messages. They go to stderr, and writing one never raises."""

import os
from contextlib import suppress

_destination = 2


def warn(text: str) -> None:
    try:
        encoded = os.fsencode(text)
    except UnicodeEncodeError:
        encoded = text.encode("ascii", "backslashreplace")
    with suppress(OSError):
        os.write(_destination, b"tacho: " + encoded + b"\n")


def redirect(fd: int) -> None:
    """Sends later messages to this descriptor."""
    global _destination
    _destination = fd
