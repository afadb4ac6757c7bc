"""Checks on the values that a job is built from, which a Python caller may give in any type."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from numbers import Real

from tachograph.common.errors import TachoError


def expect(wanted: str, kinds: type | tuple[type, ...], **given: object) -> None:
    """Each may also be None."""
    for name, value in given.items():
        if value is not None and (isinstance(value, bool) or not isinstance(value, kinds)):
            raise TachoError(f"{name} is {value!r:.80}: give {wanted}")


def expect_switches(**given: object) -> None:
    for name, value in given.items():
        if not isinstance(value, bool):  # "false" would count as true
            raise TachoError(f"{name} is {value!r:.80}: give True or False")


def whole(name: str, given: object, least: int, most: int) -> int:
    if (
        isinstance(given, bool)
        or not isinstance(given, Real)
        or not least <= float(given) <= most
        or given % 1
    ):
        raise TachoError(f"{name} is {given!r:.80}: give a whole number from {least} to {most}")
    return int(float(given))


def listed(given: object) -> tuple[object, ...]:
    """One item may stand for a list."""
    return tuple(given) if isinstance(given, (list, tuple)) else () if given is None else (given,)


def texts(name: str, given: object) -> tuple[str, ...]:
    for item in listed(given):
        if not isinstance(item, (str, os.PathLike)):
            raise TachoError(f"{name} holds {item!r:.80}: give text, or a list of it")
    return tuple(map(text, listed(given)))


def words_by_name(name: str, given: Mapping[str, object] | None) -> dict[str, str]:
    expect("a dict", Mapping, **{name: given})
    for key in given or ():
        if not isinstance(key, str) or not re.fullmatch(r"[^=\s]+", key):
            raise TachoError(f"{key!r} cannot be a name in {name}: give one without = or spaces")
    return {text(key): word(f"{name}[{key!r}]", value) for key, value in (given or {}).items()}


def word(name: str, value: object) -> str:
    if not isinstance(value, (str, Real, os.PathLike)):
        raise TachoError(f"{name} is {value!r:.80}: give text, a number or a path")
    return text(value)


def text(value: object) -> str:
    found = os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)
    # The other surrogates stand for bytes that were not UTF-8, and go back to being those.
    if unfit := re.search("[\0\ud800-\udc7f\udd00-\udfff]", found):
        raise TachoError(f"{found!r:.80} holds {unfit[0]!r}, which no program can be given: take it out")
    return found
