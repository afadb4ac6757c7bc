import pytest

from tests.helpers.real_jobs import marked, script
from tests.helpers.steady_jobs import findings

pytestmark = pytest.mark.heavy


def test_healthy(jobs):
    jobs.check_healthy(script("dask_cluster.py"), "700Mi")


@pytest.mark.parametrize(("killer", "limits"), [("kernel", []), ("Dask", ["300MiB"])])
def test_a_task_that_kills_one_worker_after_another(jobs, killer, limits):
    verdict = jobs.verdict(script("dask_cluster.py", "leak", *limits), "700Mi")
    assert (verdict["cause"], verdict["killer"]) == ("oom_kill", killer)
    assert verdict["victim"]["pid"] == jobs.pid("worker")
    # A function reaches a worker pickled, and without the name of its file.
    [culprit] = verdict["culprits"]
    assert (culprit["function"], culprit["line"]) == ("summarize", marked("dask_cluster.py", "leaks")[1])


def test_a_kill_by_the_nanny_that_a_retry_gets_over(jobs):
    verdict = jobs.verdict(script("dask_cluster.py", "leak_once", "300MiB"), "700Mi")
    assert (verdict["cause"], findings(verdict)) == ("ok", {"child_oom_kill"})
    [told] = [finding for finding in verdict["findings"] if finding["kind"] == "child_oom_kill"]
    assert told["summary"].startswith("Dask's memory monitor killed")
    assert told["evidence"]["victim"].startswith(f"pid {jobs.pid('worker')},")
    assert [line["function"] for line in verdict["culprits"]] == ["summarize"]
