"""Jobs that run out of GPU memory, each for another reason."""

import pytest

from tachograph.common.units import GIB, MIB
from tests.helpers import cases
from tests.helpers.command import kinds

pytestmark = pytest.mark.cuda

MODEL = """
import time, torch
from torch import nn
model = nn.Sequential(*(nn.Sequential(nn.Linear(1024, 1024), nn.GELU()) for _ in range(24))).cuda()
optimizer = torch.optim.AdamW(model.parameters())
def loss_of(rows):
    batch = torch.randn(rows, 1024, device="cuda")
    return model(batch).square().mean()
def train(steps):
    for _ in range(steps):
        loss_of(256).backward()
        optimizer.step()
        optimizer.zero_grad()
"""
NEITHER = {"gpu_memory_growth", "gpu_fragmentation"}


def told(verdict):
    return " ".join([*verdict["evidence"].values(), verdict["advice"]])


@pytest.mark.parametrize("name", [name for name, case in cases.CASES.items() if case.get("gpu")])
def test_a_case_meets_its_labels(tacho, gpu, name):
    case = cases.CASES[name]
    done = tacho.run([gpu.python, cases.FOLDER / case["script"]], *gpu.cap, timeout=280)
    cases.check(tacho.why(), case)
    assert "GPU memory is growing" not in done.stderr or name == "kept_embeddings"


def test_losses_that_keep_their_graphs_are_a_leak_however_fast(gpu):
    verdict = gpu.verdict_of(MODEL + "train(20)\nlosses = [loss_of(2048) for _ in range(100)]")
    assert (verdict["cause"], kinds(verdict) & NEITHER) == ("cuda_oom", {"gpu_memory_growth"})
    assert verdict["gpu_culprits"][0]["source"] == "return model(batch).square().mean()"


def test_one_large_batch_through_many_layers_is_no_leak(gpu):
    verdict = gpu.verdict_of(
        MODEL
        + "train(20)\ndef step(rows): loss_of(rows).backward()\n"
        + "for rows in [256] * 9 + [40_000]: step(rows)"
    )
    assert not kinds(verdict) & NEITHER and "One step was larger" in told(verdict)
    assert verdict["gpu_culprits"][0]["holding"] == "activations"


def test_a_first_batch_that_is_too_large_never_fitted(gpu):
    verdict = gpu.verdict_of(MODEL + "loss_of(40_000)")
    assert not kinds(verdict) & NEITHER
    assert "never fitted" in told(verdict) and "will not help" not in verdict["advice"]


def test_an_evaluation_that_needs_more_than_training_is_told_apart(gpu):
    verdict = gpu.verdict_of(MODEL + "train(20)\nloss_of(40_000)")
    assert not kinds(verdict) & NEITHER and "Earlier steps had fitted" in told(verdict)


def test_weights_that_load_slowly_are_no_leak_and_give_no_warning(gpu):
    verdict = gpu.verdict_of("""
        import time, torch
        layers = []
        while True:
            layers.append(torch.nn.Linear(4096, 2048, device="cuda"))
            time.sleep(0.05)
    """)
    assert not kinds(verdict) & NEITHER and "growing" not in gpu.done.stderr
    assert "never fitted" in told(verdict) and verdict["gpu_culprits"][0]["holding"] == "weights"


@pytest.mark.simulated_gpu
def test_a_leak_is_warned_of_and_named_while_there_is_still_room(tacho, gpu):
    code = """
        import os, time, torch
        kept = []
        while not os.path.exists("enough"):
            if len(kept) < 190:
                kept.append(torch.empty(20 << 20, dtype=torch.uint8, device="cuda"))
            time.sleep(0.06)
    """
    job = tacho.start("run", "--", *gpu.command(code))
    assert next(line for line in job.stderr if "GPU memory is growing steadily" in line)
    verdict = tacho.why()
    (tacho.folder / "enough").touch()
    assert verdict["cause"] == "running" and verdict["gpu_holders"][0]["line"] == 6
    assert job.wait() == 0


def test_a_hugging_face_model_that_keeps_its_logits_gets_that_line(gpu):
    verdict = gpu.verdict_of("""
        import torch
        from transformers import LlamaConfig, LlamaForCausalLM
        config = LlamaConfig(
            vocab_size=32_000, hidden_size=256, intermediate_size=512, num_hidden_layers=4,
            num_attention_heads=4, attn_implementation="eager",
        )
        model, kept = LlamaForCausalLM(config).cuda().eval(), []
        for _ in range(1000):
            tokens = torch.randint(32_000, (4, 128)).cuda()
            with torch.no_grad():
                kept.append(model(input_ids=tokens).logits)
    """)
    assert verdict["cause"] == "cuda_oom" and "gpu_memory_growth" in kinds(verdict), gpu.done.stderr
    [culprit] = verdict["gpu_culprits"]
    assert culprit["source"] == "kept.append(model(input_ids=tokens).logits)" and culprit["bytes"] > 3 * GIB


@pytest.mark.simulated_gpu
def test_a_neighbour_is_blamed_and_no_line(tacho, gpu):
    holds = "import torch\nheld = torch.empty(3 << 28, device='cuda')\nprint(flush=True)\ninput()"
    neighbour = tacho.start("run", "--no-record", "--", *gpu.command(holds, "neighbour.py"))
    neighbour.stdout.readline()
    verdict = gpu.verdict_of(MODEL + "loss_of(8000)")
    assert verdict["evidence"]["filled"].startswith("A neighbour") and verdict["gpu_culprits"] == []
    assert "3.3 GiB held by other processes" in verdict["evidence"]["card"]


@pytest.mark.simulated_gpu
def test_the_rank_and_the_gpu_that_ran_out_are_named(tacho, gpu, driver):
    driver.set(count=3)
    code = """
        import os, time, torch
        rank = int(os.environ["RANK"])
        torch.cuda.set_device(rank)
        held = torch.empty(100 << 20, dtype=torch.uint8, device="cuda")
        time.sleep(2 if rank else 60)
        more = torch.empty(5 << 30, dtype=torch.uint8, device="cuda")
    """
    python, script = gpu.command(code)
    launch = [python, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", script]
    inside = ["unshare", "-n", "sh", "-c", 'ip link set lo up; exec "$@"', "-"]
    verdict = tacho.verdict_of(launch, "--env", "CUDA_VISIBLE_DEVICES=0,2", within=inside)
    assert (verdict["cause"], verdict["origin"]["rank"], verdict["origin"]["line"]) == ("cuda_oom", 1, 7)
    assert [(it["device"], it["bytes"]) for it in verdict["gpu_holders"]] == [(2, 100 * MIB)]


def test_the_advice_against_fragmentation_works(tacho, gpu):
    cap = "".join(f",{it.partition('=')[2]}" for it in gpu.cap[1:])
    setting = f"PYTORCH_ALLOC_CONF=expandable_segments:True{cap}"
    verdict = tacho.verdict_of([gpu.python, cases.FOLDER / "gpu/bucket_frames.py"], "--env", setting)
    assert verdict["cause"] == "ok" and verdict["gpu_holders"][0]["bytes"] > 3 * GIB
