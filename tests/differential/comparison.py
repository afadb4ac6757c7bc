"""Compares a program's outcome with tacho and without."""

import re

import pytest

from tests.differential.harness import observe
from tests.helpers.command import TACHO

# What tacho adds to stderr after the job: one line, or a blank one and a verdict that ends with "More".
_VERDICT = re.compile(rb"(tacho: same: [^\n]*\n|\r?\n[A-Z][^\n]*\n(?s:.*)  More [^\n]*\n)?")


def cases_of(programs):
    return [
        pytest.param(program, kind, caller, id=f"{name}, {kind}, {caller}")
        for name, program in programs.items()
        for kind in program.destinations
        for caller in program.callers
    ]


def assert_same(tacho, program, kind, caller):
    plain = observe(program, [], kind, caller, tacho.folder / "plain", tacho.env)
    assert (plain.status, plain.survivors) == (program.status, program.survivors)
    prefix = [TACHO, "run", "--name", "same", "--"]
    recorded = observe(program, prefix, kind, caller, tacho.folder / "recorded", tacho.env)
    jobs_part, ours = recorded.stderr[: len(plain.stderr)], recorded.stderr[len(plain.stderr) :]
    assert recorded._replace(stderr=jobs_part) == plain, (recorded, plain)
    assert _VERDICT.fullmatch(ours), ours
    return recorded
