"""Our own words, which go to stderr and never raise."""

import os
from contextlib import suppress

_destination = 2


def say(text: str) -> None:
    try:
        words = os.fsencode(text)
    except UnicodeEncodeError:
        words = text.encode("ascii", "backslashreplace")
    with suppress(OSError):
        os.write(_destination, b"tacho: " + words + b"\n")


def speak_to(fd: int) -> None:
    global _destination
    _destination = fd
