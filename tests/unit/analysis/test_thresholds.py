"""The numbers that judge a record stand in one file."""

import ast
import re
from pathlib import Path

import tachograph
from tachograph.analysis import thresholds

PACKAGE = Path(tachograph.__file__).parent
# Indices, halves and thirds, and conversions of units.
NO_THRESHOLDS = {0, 1, 2, 3, 4, 1000, 1e6}


def test_no_function_of_the_analysis_or_the_rules_has_a_number_of_its_own():
    inline = {
        f"{path.relative_to(PACKAGE)}:{node.lineno}"
        for folder in ("analysis", "diagnosis")
        for path in (PACKAGE / folder).rglob("*.py")
        for function in ast.walk(ast.parse(path.read_text()))
        if isinstance(function, ast.FunctionDef)
        for node in ast.walk(function)
        if isinstance(node, ast.Constant)
        and type(node.value) in (int, float)
        and node.value not in NO_THRESHOLDS
    }
    assert inline == set()


def test_every_threshold_is_used():
    source = "".join(path.read_text() for path in PACKAGE.rglob("*.py"))
    named = {name for name in vars(thresholds) if "_" in name and name.isupper()}
    assert named == set(re.findall(r"\bthresholds\.([A-Z_]+)", source))
