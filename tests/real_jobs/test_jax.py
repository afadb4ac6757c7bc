import pytest

from tachograph.common.units import GIB
from tests.helpers.real_jobs import marked, script
from tests.helpers.steady_jobs import findings

pytestmark = pytest.mark.heavy


def test_healthy(jobs):
    jobs.check_healthy(script("jax_descent.py"), "600Mi")


def test_a_leak_shows_its_line_only_with_the_setting_that_the_verdict_offers(jobs):
    leak = script("jax_descent.py", "leak")
    verdict = jobs.check_killed(leak, "600Mi", "jax")
    assert findings(verdict) == {"memory_growth"}
    assert "jax_cpu_enable_async_dispatch" in verdict["evidence"]["library"]
    jobs.check_killed([*leak, "inline"], "600Mi", marked("jax_descent.py", "leaks"))


def test_a_matrix_that_is_too_big(jobs):
    verdict = jobs.check_killed(script("jax_descent.py", "big_matrix"), "600Mi", "jax")
    assert verdict["suggested"]["memory"] > 3 * GIB
