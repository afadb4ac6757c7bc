import subprocess

import pytest

from tests.helpers.command import python
from tests.helpers.real_jobs import marked, script
from tests.helpers.steady_jobs import findings

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module", autouse=True)
def downloaded_model():
    """Before the network is taken away. It is 340 MiB, and stays in the user's cache."""
    download = """
        from transformers import AutoModelForCausalLM, AutoTokenizer
        for part in AutoModelForCausalLM, AutoTokenizer:
            part.from_pretrained("distilbert/distilgpt2")
    """
    subprocess.run(python(download), check=True)


@pytest.fixture(autouse=True)
def offline(jobs):
    jobs.env["HF_HUB_OFFLINE"] = "1"


def test_healthy(jobs):
    jobs.check_healthy(script("finetune.py"), "1800Mi")


def test_a_leak_in_the_dataloaders_workers(jobs):
    verdict = jobs.check_killed(script("finetune.py", "leak"), "1800Mi", marked("finetune.py", "leaks"))
    assert verdict["victim"]["name"] == "pt_data_worker" and "memory_growth" in findings(verdict)


def test_a_batch_that_is_too_big(jobs):
    verdict = jobs.check_killed(script("finetune.py", "big_batch"), "1800Mi", marked("finetune.py", "trains"))
    assert verdict["victim"]["pid"] == jobs.pid("trainer") and "leak" not in verdict["advice"]
