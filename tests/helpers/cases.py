"""The jobs of `tests/cases`, with their model-labelled causes, findings and lines."""

import sys
from pathlib import Path

from tests.helpers.command import kinds
from tests.helpers.needs import ROOT

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FOLDER = ROOT / "tests/cases"
CASES = tomllib.loads((FOLDER / "cases.toml").read_text())


def check(verdict, case):
    """Asserts that a verdict's JSON meets the case's labels."""
    assert verdict["cause"] == case["cause"]
    assert set(case["findings"]) <= kinds(verdict)
    assert not set(case["not_findings"]) & kinds(verdict)
    assert verdict["victim"] or case["cause"] != "oom_kill"
    blamed = [(Path(line["file"]).name, line["function"]) for line in verdict["culprits"][:1]]
    if not case.get("culprit_unjudged"):
        assert blamed == ([(case["script"], case["culprit"])] if "culprit" in case else [])
