"""Our own words, which go to stderr and never raise."""

import os
from contextlib import suppress

_destination = 2


def warn(text: str) -> None:
    try:
        words = os.fsencode(text)
    except UnicodeEncodeError:
        words = text.encode("ascii", "backslashreplace")
    with suppress(OSError):
        os.write(_destination, b"tacho: " + words + b"\n")


def redirect(fd: int) -> None:
    global _destination
    _destination = fd
