"""Hugging Face's Trainer and Lightning keep memory for the user. The advice must name the way out."""

import pytest

from tests.helpers.real_jobs import marked, script
from tests.helpers.steady_jobs import findings

pytestmark = pytest.mark.heavy

TRAINER, LIGHTNING = "small_trainer.py", "lightning_fit.py"
LIMIT = "1200Mi"


@pytest.fixture(autouse=True)
def without_fragmentation(jobs):
    """Or the gradients of the Lightning model, which glibc keeps at random, can outgrow a planted leak."""
    jobs.env["MALLOC_MMAP_THRESHOLD_"] = str(4 << 20)


def leak_in(jobs, program, fault, mark):
    file, line = marked(program, mark)
    verdict = jobs.check_killed(script(program, fault), LIMIT, (file, line))
    assert "memory_growth" in findings(verdict) and verdict["suggested"]["memory"] is None
    assert (verdict["origin"]["file"], verdict["origin"]["line"]) == (file, line)
    return verdict


@pytest.mark.parametrize("program", [TRAINER, LIGHTNING])
def test_healthy(jobs, program):
    jobs.check_healthy(script(program), LIMIT)


@pytest.mark.parametrize("program", [TRAINER, LIGHTNING])
def test_a_leak_in_the_dataloaders_workers(jobs, program):
    verdict = leak_in(jobs, program, "leak", "leaks")
    assert verdict["origin"]["pid"] != jobs.pid("trainer") and "cache in the dataset" in verdict["advice"]


@pytest.mark.parametrize(
    ("program", "fault", "mark", "advice", "remedy"),
    [
        (TRAINER, "keep_logits", "trains", "preprocess_logits_for_metrics", "reduce_logits"),
        (LIGHTNING, "keep_logits", "predicts", "self.log", "log_loss"),
        (LIGHTNING, "keep_predictions", "returns", "return_predictions=False", "drop_predictions"),
    ],
)
def test_kept_outputs_get_advice_that_works(jobs, program, fault, mark, advice, remedy):
    verdict = leak_in(jobs, program, fault, mark)
    assert advice in verdict["advice"]
    if program == TRAINER:
        assert "evaluation_loop > add > nested_concat" in verdict["evidence"]["inside"]
    assert jobs.verdict(script(program, remedy), LIMIT)["cause"] == "ok"


@pytest.mark.parametrize("program", [TRAINER, LIGHTNING])
def test_a_longer_healthy_run_has_no_finding(jobs, program):
    verdict = jobs.verdict(script(program, "long"), LIMIT)
    assert (verdict["cause"], findings(verdict)) == ("ok", set())
    if program == TRAINER:  # Lightning draws no bar into a pipe
        assert verdict["progress"]["steps"] == pytest.approx(1000, rel=0.1)


@pytest.mark.parametrize("program", [TRAINER, LIGHTNING])
def test_a_slow_line_in_the_dataset(jobs, program):
    verdict = jobs.verdict(script(program, "slow_data"), LIMIT)
    assert findings(verdict) == {"input_bound"}
    [origin] = [it["origin"] for it in verdict["findings"] if it["kind"] == "input_bound"]
    assert (origin["file"], origin["line"]) == marked(program, "crawls")
