"""What the simulated GPU cannot show. They need an idle GPU of 8 GiB or more, PyTorch 2.10+, JAX and CuPy."""

import json
import shutil
import subprocess

import pytest

from tachograph.common.units import GIB, MIB
from tachograph.record.events import GpuGranted
from tachograph.record.tables import Gpu
from tests.helpers.command import python, until

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.real_gpu,
    pytest.mark.usefixtures("gpu"),
    pytest.mark.timeout(600),
]

# Each line of input is a number of MiB to add on the GPU. It answers once they are held and correct.
TRAINER = """
import sys, torch
{prelude}
held = []
for line in sys.stdin:
    held.append(torch.ones(int(line) << 20, dtype=torch.uint8, device="cuda"))
    square = torch.ones(256, 256, device="cuda")
    assert (square @ square)[0, 0].item() == 256 and held[-1][-1].item() == 1
    print("held", flush=True)
"""


def smi(query):
    printed = subprocess.check_output(["nvidia-smi", query, "--format=csv,noheader,nounits"], text=True)
    return [line.split(", ") for line in printed.splitlines()]


def trainer(tacho, name, *flags, prelude=""):
    job = tacho.start("run", "--name", name, *flags, "--", *python(TRAINER.format(prelude=prelude)))
    assert add(job, 1024), job.stderr.read()
    return job


def add(job, mib):
    job.stdin.write(f"{mib}\n")
    job.stdin.flush()
    return job.stdout.readline() == "held\n"


def test_telemetry_and_inventory_agree_with_nvidia_smi(tacho):
    trainer(tacho, "measured", "--gpus", "1")
    (granted,) = tacho.recordings()[0].first(GpuGranted).gpus
    listed = {gpu["uuid"]: gpu for gpu in json.loads(tacho("gpus", "--json").stdout)}
    cards = smi("--query-gpu=uuid,index,name,memory.total,memory.used,temperature.gpu")
    _, index, name, total, used, temperature = next(card for card in cards if card[0] == granted["uuid"])
    assert (listed[granted["uuid"]]["name"], listed[granted["uuid"]]["healthy"]) == (name, True)

    def agrees():
        last = tacho.recordings()[0].samples.last()
        gpu = last.row(Gpu, int(index)) if last else Gpu()
        return gpu.memory_used and abs(gpu.memory_used / MIB - int(used)) < 16 and gpu

    recorded = until(agrees)
    assert abs(recorded.memory_total / MIB - int(total)) <= 1 and int(used) >= 1024
    assert abs(recorded.temperature - int(temperature)) <= 5
    by_pid = dict(smi("--query-compute-apps=pid,used_memory"))
    if own := by_pid.get(str(tacho.started()["pid"])):  # in a container they may be the host's pids
        assert abs(recorded.job_memory / MIB - int(own)) < 16
        assert listed[granted["uuid"]]["shares"][0]["memory_used"] == recorded.job_memory


def test_cuda_works_under_the_heap_sampler_and_its_reservations_are_not_counted(tacho):
    job = trainer(tacho, "sampled", "--gpus", "1", prelude="on_the_host = b'x' * (512 << 20)")
    assert add(job, 4096)
    with open(f"/proc/{tacho.started()['pid']}/statm") as statm:
        address_space = int(statm.read().split()[0]) * 4096
    until(lambda: any(line["bytes"] >= 500 * MIB for line in tacho.why()["holders"]))
    job.communicate("")
    verdict = tacho.why()
    assert verdict["cause"] == "ok" and address_space > 8 * GIB
    assert sum(line["bytes"] for line in verdict["holders"]) <= 1.2 * verdict["peak"]["memory"]
    assert sum(line["requested"] for line in verdict["holders"]) < 4 * GIB


@pytest.mark.parametrize("held_by", ["PyTorch", "the recorder", "MPS"])
def test_two_jobs_share_a_card_and_the_greedy_one_alone_fails(tacho, held_by):
    if held_by == "MPS" and not shutil.which("nvidia-cuda-mps-control"):
        pytest.skip("needs nvidia-cuda-mps-control")
    share = ["--gpu-memory", "3Gi", *(["--mps"] if held_by == "MPS" else [])]
    uncapped = "" if held_by == "PyTorch" else "torch.cuda.set_per_process_memory_fraction(1.0)"
    modest, greedy = trainer(tacho, "modest", *share), trainer(tacho, "greedy", *share, prelude=uncapped)
    assert len({each.first(GpuGranted).gpus[0]["uuid"] for each in tacho.recordings()}) == 1
    if held_by == "the recorder" and str(tacho.started()["pid"]) not in dict(
        smi("--query-compute-apps=pid,used_memory")
    ):
        pytest.skip("needs a driver whose pids are this container's")
    assert add(greedy, 3072) == (held_by == "the recorder")
    assert greedy.wait(60)
    assert tacho.why("greedy")["cause"] == ("gpu_share_exceeded" if held_by == "the recorder" else "cuda_oom")
    assert add(modest, 256)
    modest.communicate("")
    assert tacho.why("modest")["cause"] == "ok"


def test_nccls_collectives_are_counted_beside_the_stacks(tacho, gpu):
    verdict = gpu.verdict_of("""
        import time, torch
        import torch.distributed as dist
        dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
        values = torch.ones(1 << 20, device="cuda")
        for _ in range(100):
            dist.all_reduce(values)
            time.sleep(0.03)
        dist.destroy_process_group()
    """)
    [rank] = tacho.recordings()[0].collectives.outline()[-1].ranks.values()
    assert (verdict["cause"], rank.begun) == ("ok", 100)
    assert any(spot["source"] == "time.sleep(0.03)" for spot in verdict["hotspots"])


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("import jax.numpy as np\nkept = [np.ones(1 << 30).block_until_ready() for _ in range(99)]", "JAX"),
        ("import cupy\nkept = [cupy.ones(1 << 30, 'float32') for _ in range(99)]", "CuPy"),
    ],
)
def test_another_framework_runs_out_and_is_said_to_have_no_line(gpu, code, name):
    verdict = gpu.verdict_of(code)
    assert (verdict["cause"], verdict["gpu_holders"]) == ("cuda_oom", [])
    assert name in verdict["evidence"]["lines"]


def test_jax_keeps_to_its_share(tacho, gpu):
    code = "import jax\nprint(jax.devices()[0].memory_stats()['bytes_limit'])"
    assert 4.5 * GIB < int(tacho.run(gpu.command(code), "--gpu-memory", "6Gi").stdout) <= 5 * GIB
