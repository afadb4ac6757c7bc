import sys

import pytest

from tests.helpers.real_jobs import marked, script
from tests.helpers.steady_jobs import findings

pytestmark = pytest.mark.heavy


def torchrun(*arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    return launcher + script("ranks.py", *arguments)[1:]


@pytest.fixture(autouse=True)
def over_loopback(jobs):
    jobs.env["GLOO_SOCKET_IFNAME"] = "lo"


def test_healthy(jobs):
    jobs.check_healthy(torchrun(), "1200Mi")


def test_a_leak_in_one_rank(jobs):
    verdict = jobs.check_killed(torchrun("leak"), "1000Mi", marked("ranks.py", "leaks"))
    assert (verdict["victim"]["pid"], verdict["rank"]) == (jobs.pid("rank1"), 1)
    assert "memory_growth" in findings(verdict)


def test_the_rank_that_raised_is_named_and_not_the_one_that_torchrun_then_ended(jobs):
    verdict = jobs.verdict(torchrun("raise"), "1200Mi")
    assert (verdict["cause"], verdict["rank"], findings(verdict)) == ("error", 1, set())
    assert (verdict["origin"]["file"], verdict["origin"]["line"]) == marked("ranks.py", "raises")


def test_a_longer_healthy_run_has_its_steps_and_no_finding(jobs):
    verdict = jobs.verdict(torchrun("long"), "1200Mi")
    assert (verdict["cause"], findings(verdict), verdict["progress"]["source"]) == (
        "ok",
        set(),
        "collectives",
    )
    assert verdict["progress"]["steps"] == pytest.approx(1500, rel=0.05)


def test_a_slow_line_in_one_rank(jobs):
    [found] = [it for it in jobs.verdict(torchrun("slow"), "1200Mi")["findings"] if it["kind"] == "straggler"]
    origin = found["origin"]
    assert (origin["rank"], (origin["file"], origin["line"])) == (1, marked("ranks.py", "crawls"))
