"""Our own words, which go to stderr and never raise."""

import os
from contextlib import suppress

_destination = 2


def say(text: str) -> None:
    with suppress(OSError):
        os.write(_destination, os.fsencode(f"tacho: {text}\n"))


def speak_to(fd: int) -> None:
    global _destination
    _destination = fd
