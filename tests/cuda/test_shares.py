"""What the real PyTorch makes of a share."""

import pytest

from tachograph.common.units import GIB
from tests.rigs import cuda

pytestmark = pytest.mark.cuda

GREEDY = """
import os, time
{prelude}
import torch
kept = [torch.empty(1 << 29, dtype=torch.uint8, device="cuda") for _ in range(6)]
time.sleep(60)
"""


@pytest.mark.parametrize("gpu", cuda.versions(), indirect=True)
def test_pytorch_keeps_to_its_share_from_2_10_on_and_an_older_one_is_stopped(request, tacho, gpu):
    flags = ["--gpu-memory", "2560Mi", "--env", "TACHO_GPU_GRACE=1s"]
    verdict = tacho.verdict_of(gpu.command(GREEDY.format(prelude="")), *flags)
    version = tuple(map(int, request.node.callspec.params["gpu"].split(".")))
    if version < (2, 10) and not request.config.getoption("real_gpu"):
        assert verdict["cause"] == "gpu_share_exceeded" and "older than 2.10" in verdict["evidence"]["cap"]
    else:
        assert (verdict["cause"], verdict["evidence"]["filled"]) == ("cuda_oom", "Its share of 2.5 GiB.")
        assert GIB <= verdict["gpu_holders"][0]["bytes"] <= 1.5 * GIB


@pytest.mark.simulated_gpu
def test_a_job_that_replaces_the_cap_was_told_so_and_is_stopped(tacho, gpu):
    prelude = "os.environ['PYTORCH_CUDA_ALLOC_CONF'] = 'max_split_size_mb:512'"
    flags = ["--gpu-memory", "2560Mi", "--env", "TACHO_GPU_GRACE=1s"]
    done = tacho.run(gpu.command(GREEDY.format(prelude=prelude)), *flags)
    verdict = tacho.why()
    assert "unless the job sets its allocator's variables itself" in done.stderr
    assert (
        verdict["cause"] == "gpu_share_exceeded" and "did not keep to the share" in verdict["evidence"]["cap"]
    )
    assert "train.py:5" in verdict["evidence"]["tensors"]


@pytest.mark.simulated_gpu
def test_of_two_booked_gpus_the_one_that_is_never_used_is_named(gpu, driver):
    driver.set(count=2)
    verdict = gpu.verdict_of(
        "import time, torch\nheld = torch.ones(1 << 20, device='cuda')\ntime.sleep(2)", "--gpus", "2"
    )
    [finding] = [it for it in verdict["findings"] if it["kind"] == "gpu_unused"]
    assert finding["evidence"]["gpu"].startswith("GPU 1 ") and "Book 1 with --gpus" in finding["advice"]


@pytest.mark.simulated_gpu
def test_a_mig_instance_has_its_own_memory_and_lines(gpu, driver):
    driver.set(0, mig=2)
    code = "import time, torch\nheld = torch.ones(1 << 28, device='cuda')\ntime.sleep(2)\nheld.repeat(4)"
    verdict = gpu.verdict_of(code, "--gpus", "1")
    assert verdict["cause"] == "cuda_oom" and GIB < verdict["peak"]["gpu_memory"] < 2 * GIB, gpu.done.stderr
    assert "MIG-" in verdict["evidence"]["gpu"]
    assert [(it["device"], it["line"]) for it in verdict["gpu_holders"]] == [(0, 2)]
