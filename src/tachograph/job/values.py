"""Checks on the values that a job is built from, which a Python caller may give in any type."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from numbers import Real

from tachograph.common.errors import TachoError

_MAX_QUOTED_CHARACTERS = 80  # of a wrong value, in its error


def expect(wanted: str, kinds: type | tuple[type, ...], **given: object) -> None:
    """Raises `TachoError` unless each value is None or of one of the `kinds`. A bool is not a number."""
    for name, value in given.items():
        if value is not None and (isinstance(value, bool) or not isinstance(value, kinds)):
            raise TachoError(f"{name} is {_quoted(value)}: give {wanted}")


def expect_switches(**given: object) -> None:
    """Raises `TachoError` unless each value is a bool."""
    for name, value in given.items():
        if not isinstance(value, bool):  # "false" would count as true
            raise TachoError(f"{name} is {_quoted(value)}: give True or False")


def integer(name: str, given: object, minimum: int, maximum: int) -> int:
    """A whole number within the bounds, which may be given as a float."""
    if (
        isinstance(given, bool)
        or not isinstance(given, Real)
        or not minimum <= float(given) <= maximum
        or given % 1
    ):
        raise TachoError(f"{name} is {_quoted(given)}: give a whole number from {minimum} to {maximum}")
    return int(float(given))


def as_tuple(given: object) -> tuple[object, ...]:
    """The items of a list. One item may stand for a list, and None for an empty one."""
    if isinstance(given, (list, tuple)):
        return tuple(given)
    return () if given is None else (given,)


def texts(name: str, given: object) -> tuple[str, ...]:
    """Strings or paths, as a tuple of strings."""
    for item in as_tuple(given):
        if not isinstance(item, (str, os.PathLike)):
            raise TachoError(f"{name} holds {_quoted(item)}: give text, or a list of it")
    return tuple(map(text, as_tuple(given)))


def words_by_name(name: str, given: Mapping[str, object] | None) -> dict[str, str]:
    """Variables or labels, with each value as a string."""
    expect("a dict", Mapping, **{name: given})
    for key in given or ():
        if not isinstance(key, str) or not re.fullmatch(r"[^=\s]+", key):
            raise TachoError(f"{key!r} cannot be a name in {name}: give one without = or spaces")
    return {text(key): word(f"{name}[{key!r}]", value) for key, value in (given or {}).items()}


def word(name: str, value: object) -> str:
    """Text, a number or a path, as a string."""
    if not isinstance(value, (str, Real, os.PathLike)):
        raise TachoError(f"{name} is {_quoted(value)}: give text, a number or a path")
    return text(value)


def text(value: object) -> str:
    """The value as a string that can be passed to a program."""
    found = os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)
    # The other surrogates stand for bytes that were not UTF-8, and go back to being those.
    if invalid := re.search("[\0\ud800-\udc7f\udd00-\udfff]", found):
        raise TachoError(f"{_quoted(found)} holds {invalid[0]!r}, which no program can be given: take it out")
    return found


def _quoted(value: object) -> str:
    return repr(value)[:_MAX_QUOTED_CHARACTERS]
