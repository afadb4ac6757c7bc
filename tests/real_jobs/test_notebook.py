import pytest

from tests.helpers.real_jobs import script
from tests.helpers.steady_jobs import findings

pytestmark = pytest.mark.heavy


def test_healthy(jobs):
    jobs.check_healthy(script("notebook.py"), "450Mi")


def test_a_leak_in_a_cell(jobs):
    verdict = jobs.verdict(script("notebook.py", "leak"), "450Mi")
    assert verdict["cause"] == "oom_kill" and "memory_growth" in findings(verdict)
    assert verdict["victim"]["pid"] == int((jobs.tacho.folder / "kernel.pid").read_text())
    assert [(line["function"], line["line"]) for line in verdict["culprits"]] == [("features", 4)]
    assert "line 4 of a notebook cell" in verdict["evidence"]["line"]


def test_an_error_in_a_cell(jobs):
    told = jobs.verdict(script("notebook.py", "raise"), "450Mi")["evidence"]
    assert told["error"].startswith("IndexError: index 1000000") and told["raised"].startswith("In[2]:1")
