import pytest

from tests.helpers.real_jobs import blamed, marked, script
from tests.helpers.steady_jobs import findings

pytestmark = pytest.mark.heavy

LIMIT = "1300Mi"


@pytest.fixture(autouse=True)
def quiet(jobs):
    # Ray's monitor reads the root cgroup, so other work on the host would set it off.
    jobs.env |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_memory_monitor_refresh_ms": "0"}


@pytest.fixture
def monitored(jobs, quiet):
    """As in a container, the job's cgroup is mounted as the root one."""
    jobs.env |= {"RAY_memory_monitor_refresh_ms": "250", "RAY_memory_usage_threshold": "0.8"}
    prefix = jobs.confine(memory=LIMIT)
    mount = 'mount --bind "$0" /sys/fs/cgroup/memory; exec "$@"'
    return {"killer": "Ray", "within": [*prefix, "sh", "-ec", mount, str(prefix.folders["memory"])]}


def test_healthy(jobs):
    jobs.check_healthy(script("ray_cluster.py"), LIMIT)


@pytest.mark.parametrize("killer", ["kernel", "Ray"])
def test_a_leak_in_an_actor(jobs, request, killer):
    options = request.getfixturevalue("monitored") if killer == "Ray" else {}
    verdict = jobs.check_killed(
        script("ray_cluster.py", "leak"), LIMIT, marked("ray_cluster.py", "leaks"), **options
    )
    assert verdict["victim"]["pid"] == jobs.pid("actor") and "memory_growth" in findings(verdict)


def test_a_task_that_is_too_big(jobs, monitored):
    culprit = marked("ray_cluster.py", "hoards")
    verdict = jobs.check_killed(script("ray_cluster.py", "big_task"), LIMIT, culprit, **monitored)
    assert verdict["victim"]["name"] == "ray::rollout"


def test_an_error_in_a_task(jobs):
    told = jobs.verdict(script("ray_cluster.py", "raise"), LIMIT)["evidence"]
    assert told["error"] == "ValueError: no such environment"
    assert told["raised"].startswith("{}:{} in rollout".format(*marked("ray_cluster.py", "raises")))


def test_a_kill_by_the_monitor_that_a_retry_gets_over(jobs, monitored):
    verdict = jobs.verdict(script("ray_cluster.py", "big_once"), LIMIT, monitored["within"])
    assert (verdict["cause"], findings(verdict)) == ("ok", {"child_oom_kill"})
    [told] = [finding for finding in verdict["findings"] if finding["kind"] == "child_oom_kill"]
    assert told["summary"].startswith("Ray's memory monitor killed")
    assert told["evidence"]["victim"].startswith(f"pid {(jobs.tacho.folder / 'tried').read_text()},")
    assert blamed(verdict) == [marked("ray_cluster.py", "hoards")]
