"""Arguments that several commands take."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from typing import TypeVar

from tachograph.common.errors import TachoError
from tachograph.common.units import parse_duration, parse_size

Value = TypeVar("Value")


def _for_argparse(parse: Callable[[str], Value]) -> Callable[[str], Value]:
    def convert(text: str) -> Value:
        try:
            return parse(text)
        except TachoError as error:
            raise ArgumentTypeError(str(error)) from None

    return convert


size, duration = _for_argparse(parse_size), _for_argparse(parse_duration)


def number(kind: Callable[[str], Value], wanted: str) -> Callable[[str], Value]:
    """An argparse type that converts with `kind`, and whose error asks for `wanted`."""

    def convert(text: str) -> Value:
        try:
            return kind(text)
        except ValueError:
            raise ArgumentTypeError(f"give {wanted}, and not {text!r}") from None

    return convert


def add_run(parser: ArgumentParser) -> None:
    parser.add_argument(
        "run",
        nargs="?",
        metavar="RUN",
        help="an id, a name, a run folder or a Slurm job (default: the latest)",
    )


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_no_logs(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--no-logs", action="store_true", help="leave out the output and command lines, which may hold tokens"
    )
