"""One fixture for each target, for the tests that every target must pass."""

from typing import NamedTuple


class Site(NamedTuple):
    flags: list  # of `tacho run`, that send a job there
    python: str  # what a job calls Python there
    target: str  # as `tacho ls` gives it
