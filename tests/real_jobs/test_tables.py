import pytest

from tests.helpers.real_jobs import marked, script
from tests.helpers.steady_jobs import findings

heavy = pytest.mark.heavy
LIBRARIES = ["pandas", "polars", pytest.param("pyarrow", marks=heavy)]
HIDDEN_BY = {"polars": "polars", "pyarrow": "libarrow"}


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_healthy_pipeline(jobs, library):
    jobs.check_healthy(script("tables.py", library), "500Mi")


@heavy
@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_a_leak(jobs, library):
    culprit = HIDDEN_BY.get(library) or marked("tables.py", f"{library} leaks")
    verdict = jobs.check_killed(script("tables.py", library, "leak"), "450Mi", culprit)
    assert findings(verdict) == {"memory_growth"}


@pytest.mark.parametrize("library", ["pandas", *(pytest.param(name, marks=heavy) for name in HIDDEN_BY)])
def test_a_join_that_is_too_big(jobs, library):
    culprit = HIDDEN_BY.get(library) or marked("tables.py", f"{library} joins")
    jobs.check_killed(script("tables.py", library, "big_join"), "500Mi", culprit)


@heavy
def test_the_setting_that_the_verdict_offers_shows_arrows_line(jobs):
    leak = script("tables.py", "pyarrow", "leak")
    assert "--env ARROW_DEFAULT_MEMORY_POOL=system" in jobs.verdict(leak, "300Mi")["evidence"]["library"]
    jobs.env["ARROW_DEFAULT_MEMORY_POOL"] = "system"
    jobs.check_killed(leak, "300Mi", marked("tables.py", "pyarrow leaks"))
