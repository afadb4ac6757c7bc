"""What the sampler counts, against what PyTorch itself says."""

import json
import os
import signal

import pytest

from tachograph.common.units import GIB, MIB
from tachograph.record.tables import GpuAllocator
from tests.helpers.command import until
from tests.rigs import cuda

pytestmark = pytest.mark.cuda

TRANSFORMER = """
import json, torch
from torch import nn
from torch.utils.checkpoint import checkpoint
layer = nn.TransformerEncoderLayer(512, 8, batch_first=True)
model = nn.TransformerEncoder(layer, 4, enable_nested_tensor=False).cuda()
optimizer = torch.optim.AdamW(model.parameters())
def step():
    batch = torch.randn(8, 128, 512, device="cuda", requires_grad=True)
    loss = checkpoint(model, batch, use_reentrant=True).sum()
    loss.backward()
    optimizer.step()
torch.backends.cuda.enable_mem_efficient_sdp(False)
torch.backends.cuda.enable_cudnn_sdp(False)
"""


def profile(tacho, *flags):
    done = tacho("profile", "--gpu", "--json", *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def by_source(found):
    return {line["source"]: line["bytes"] for line in found["lines"]}


@pytest.mark.parametrize("gpu", cuda.versions(), indirect=True)
def test_the_peak_is_pytorchs_own_and_autograds_memory_belongs_to_backward(tacho, gpu):
    verdict = gpu.verdict_of(
        TRANSFORMER + "for _ in range(5): step()\nprint(torch.cuda.max_memory_allocated())"
    )
    assert verdict["cause"] == "ok", gpu.done.stderr
    found = profile(tacho)
    assert found["bytes"] + found["unlisted"] == int(gpu.done.stdout) and found["unlisted"] < 4 * MIB
    assert all(line["file"].endswith("train.py") for line in found["lines"])
    weights = by_source(found)["model = nn.TransformerEncoder(layer, 4, enable_nested_tensor=False).cuda()"]
    assert by_source(found)["loss.backward()"] >= weights > 45 * MIB


def test_pytorchs_profiler_and_snapshots_see_the_same_with_us_as_without(tacho, gpu):
    code = """
        import torch
        torch.cuda.memory._record_memory_history()
        activities = [torch.profiler.ProfilerActivity.CPU]
        with torch.profiler.profile(activities=activities, profile_memory=True) as profiler:
            on_gpu, on_host = torch.empty(1 << 22, device="cuda"), torch.empty(1 << 20)
        [empty] = [it for it in profiler.key_averages() if it.key == "aten::empty"]
        [block] = [it for it in torch.cuda.memory._snapshot()["device_traces"][0] if it["action"] == "alloc"]
        print(empty.device_memory_usage, empty.cpu_memory_usage, block["size"], len(block["frames"]) > 0)
    """
    assert gpu.verdict_of(code)["gpu_holders"][0]["bytes"] == 16 * MIB
    assert gpu.done.stdout.split() == [str(16 * MIB), str(4 * MIB), str(16 * MIB), "True"]


def test_an_exception_in_backward_reaches_the_job(gpu):
    verdict = gpu.verdict_of("""
        import os, sys, torch
        weight = torch.ones(1 << 20, device="cuda", requires_grad=True)
        weight.register_hook(lambda gradient: 1 / 0)
        try:
            weight.sum().backward()
        except ZeroDivisionError:
            print(torch.autograd.grad((other := weight.detach().requires_grad_()).sum(), other)[0].shape)
        sys.stdout.flush()
        os._exit(0)  # PyTorch aborts if Python shuts down while its autograd thread still wants the GIL
    """)
    assert (verdict["cause"], gpu.done.stdout) == ("ok", "torch.Size([1048576])\n")


def test_a_line_of_100_mib_is_right_among_more_tensors_than_the_table_holds(tacho, gpu):
    verdict = gpu.verdict_of("""
        import torch
        small = [torch.empty(128, device="cuda") for _ in range(204_800)]
        large = [torch.empty(1 << 16, device="cuda") for _ in range(400)]
    """)
    assert [it["bytes"] / MIB for it in verdict["gpu_holders"]] == pytest.approx([100, 100], rel=0.05)
    assert any("estimated from samples" in text for text in verdict["unseen"])


def test_lines_are_still_named_after_more_stacks_than_the_table_holds(gpu):
    verdict = gpu.verdict_of("""
        import torch
        early = torch.empty(1 << 22, device="cuda")
        exec("torch.empty(128, device='cuda')\\n" * 6000)
        late = torch.empty(1 << 24, device="cuda")
    """)
    assert [(it["line"], it["bytes"]) for it in verdict["gpu_holders"]] == [(5, 64 * MIB), (3, 16 * MIB)]


def test_what_was_allocated_just_before_a_sigkill_has_its_line(tacho, gpu):
    code = """
        import os, torch
        early = torch.empty(1 << 24, device="cuda")
        print(flush=True)
        input()
        late = torch.empty(1 << 28, device="cuda"); os.kill(os.getpid(), 9)
    """
    job = tacho.start("run", "--", *gpu.command(code))
    job.stdout.readline()
    until(
        lambda: any(
            it.high == 64 * MIB for it in tacho.recordings()[0].samples.last().rows(GpuAllocator).values()
        )
    )
    assert [it["line"] for it in profile(tacho)["lines"]] == [3]
    os.kill(tacho.started()["sampler"], signal.SIGSTOP)
    job.communicate("\n")  # the supervisor continues the sampler once the job has ended
    assert [(it["line"], it["bytes"]) for it in profile(tacho, "--at", "end")["lines"]] == [
        (6, GIB),
        (3, 64 * MIB),
    ]


def test_pinned_memory_has_its_line(gpu):
    verdict = gpu.verdict_of("""
        import time, torch
        torch.cuda.init()
        kept = [torch.ones(1 << 22, pin_memory=True) for _ in range(24)]
        time.sleep(3)
    """)
    assert verdict["holders"][0]["line"] == 4 and verdict["holders"][0]["bytes"] > 350 * MIB


def test_another_allocator_is_stood_down_from_with_a_note(tacho, gpu):
    code = "import time, torch\nheld = torch.empty(1 << 29, device='cuda')\ntime.sleep(3)"
    verdict = tacho.verdict_of(gpu.command(code), "--env", "PYTORCH_ALLOC_CONF=backend:cudaMallocAsync")
    assert (verdict["cause"], verdict["gpu_holders"]) == ("ok", [])
    if verdict["peak"]["gpu_memory"]:  # in a container, the driver may not say which process is the job's
        assert "its version or its allocator is unknown" in tacho("profile", "--gpu").stderr
