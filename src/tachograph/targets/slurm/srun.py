"""Reads an srun command line, to find the program that its tasks run.

Which options take a value depends on Slurm's version and the site's plugins, so srun itself is asked.
"""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

from tachograph.common.errors import TachoError

_ANSWER_SECONDS = 20
_SEPARATOR = ":"  # between the components of a heterogeneous step
# With these, srun's first word is not a program of the node's. An option may be abbreviated.
_NOT_A_PROGRAM = re.compile(r"--(mu(l|$)|bc|conta)")
_NOT_A_PROGRAM_VARIABLES = ("SLURM_BCAST", "SLURM_CONTAINER")
_JOB_NAME = re.compile(r"(?:--job-name(?:=|$)|-J)(.*)", re.DOTALL)


class Component(NamedTuple):
    """Options, and the program with its arguments. One with no program shares the next one's."""

    options: list[str]
    program: list[str]


class Srun(NamedTuple):
    """A command line of srun."""

    path: str
    components: list[Component]

    @property
    def job_name(self) -> str | None:
        options = self.components[0].options
        given = ((_JOB_NAME.fullmatch(word), after) for word, after in zip(options, [*options[1:], ""]))
        return next((name[1] or after for name, after in reversed(list(given)) if name), None)

    def under(self, wrapper: list[str], env: Mapping[str, str]) -> list[str]:
        """The command with `wrapper` before each program."""
        words = []
        for options, program in self.components:
            words.append(_SEPARATOR)
            # A new job is named for its program, and to Lightning, `bash` means an interactive shell.
            if program and "SLURM_JOB_NAME" not in env and self.job_name is None:
                words.append(f"--job-name={os.path.basename(program[0])}")
            words += [*options, *(wrapper if program else ()), *program]
        return [self.path, *words[1:]]


def parse(command: list[str], env: Mapping[str, str]) -> Srun:
    """Raises `TachoError` unless it is sure where each program begins, and that it may be wrapped."""
    for variable in _NOT_A_PROGRAM_VARIABLES:
        if variable in env:
            raise TachoError(f"{variable} is set")
    path, *words = command
    components = []
    while True:
        end = words.index(_SEPARATOR) if _SEPARATOR in words else len(words)
        start = _count_options(path, words[:end], env)
        components.append(Component(words[:start], words[start:end]))
        if end == len(words):
            return Srun(path, components)
        words = words[end + 1 :]


def _count_options(srun: str, words: list[str], env: Mapping[str, str]) -> int:
    count = 0
    while count < len(words) and (word := words[count]).startswith("-") and word != "-":
        if word == "--":
            return count + 1
        if _NOT_A_PROGRAM.match(word):
            raise TachoError(f"it has {word.partition('=')[0]}")
        is_whole = word.startswith("--") and "=" in word
        count += 1 if is_whole or not _takes_next_word(srun, word, env) else 2
    return min(count, len(words))


def _takes_next_word(srun: str, option: str, env: Mapping[str, str]) -> bool:
    """Given the option alone, srun has nothing to run, and says what it lacks."""
    try:
        said = subprocess.run(
            [srun, option],
            env={**env, "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_ANSWER_SECONDS,
            check=False,
        ).stderr
    except (OSError, subprocess.TimeoutExpired):
        raise TachoError("srun could not be asked about its options") from None
    if b"requires an argument" in said:
        return True
    if b"No command given" in said:
        return False
    raise TachoError(f"srun does not say whether {option} takes a value")
