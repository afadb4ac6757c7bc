"""Real pools and launchers, each of which wraps or follows its worker's error with one of its own."""

import sys
import tempfile
from pathlib import Path

import pytest

from tests.rigs.confinement import cache_libraries
from tests.rigs.network import loopback_only

PROGRAMS = Path(__file__).with_name("programs")
WORKERS, RANKS = PROGRAMS / "workers.py", PROGRAMS / "ranks.py"
PYTHON_M = [sys.executable, "-m"]
LAUNCHERS = {
    "torchrun": [*PYTHON_M, "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"],
    "deepspeed": [*PYTHON_M, "deepspeed.launcher.runner", "--num_gpus=2", "--master_addr=127.0.0.1"],
    "accelerate": [
        *PYTHON_M,
        "accelerate.commands.launch",
        *("--multi_gpu", "--num_processes=2", "--main_process_ip=127.0.0.1"),
    ],
}


def check(verdict, rank=None):
    assert (verdict["cause"], verdict["error"], verdict["rank"]) == ("error", "KeyError: 'label'", rank)
    origin = verdict["origin"]
    assert (origin["function"], origin["source"], origin["rank"]) == ("label_of", 'return row["label"]', rank)


@pytest.fixture
def isolated(tacho, confine):
    """Runs a job with no network, and ends whatever it leaves behind."""

    def verdict_of(command, **limits):
        cache_libraries()
        return tacho.verdict_of(command, within=confine(**limits), timeout=280)

    # Not pytest's folder, whose path is too long for Ray's sockets.
    with tempfile.TemporaryDirectory() as scratch, loopback_only():
        tacho.env |= {"TMPDIR": scratch, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
        tacho.env |= {"DS_ACCELERATOR": "cpu", "RAY_USAGE_STATS_ENABLED": "0"}
        tacho.env |= {"RAY_memory_monitor_refresh_ms": "0"}
        yield verdict_of


@pytest.mark.parametrize("kind", ["pool", "executor", "process", "thread", "child", "task_group"])
def test_a_worker_of_the_standard_library(tacho, kind):
    if kind == "task_group" and sys.version_info < (3, 11):
        pytest.skip("needs Python 3.11")
    check(tacho.verdict_of([sys.executable, WORKERS, kind]))


def test_a_module_whose_steps_reach_the_file_after_its_error(tacho):
    tacho.env |= {"PYTHONPATH": str(PROGRAMS), "PYTHONUNBUFFERED": "", "PYTHONDONTWRITEBYTECODE": "1"}
    with (tacho.folder / "log").open("w") as log:
        check(tacho.verdict_of([*PYTHON_M, "workers", "plain"], stdout=log, stderr=log))
    printed = (tacho.folder / "log").read_text()
    assert printed.index("KeyError") < printed.index("step 0")


@pytest.mark.heavy
@pytest.mark.parametrize(("kind", "rank"), [("loader", None), ("spawned_loader", 1), ("ray_actor", None)])
def test_a_worker_of_a_library(isolated, kind, rank):
    check(isolated([sys.executable, WORKERS, kind]), rank)


@pytest.mark.heavy
def test_accelerate_with_one_process(isolated):
    check(isolated([*PYTHON_M, "accelerate.commands.launch", "--cpu", WORKERS, "plain"]))


@pytest.mark.heavy
@pytest.mark.parametrize("fault", ["raise", "log"])
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_ranks_error_before_a_slow_exit(isolated, launcher, fault):
    check(isolated([*LAUNCHERS[launcher], RANKS, fault]), rank=1)


@pytest.mark.heavy
@pytest.mark.parametrize("launcher", ["torchrun", "deepspeed"])
def test_a_ranks_kill_before_a_slow_exit(isolated, launcher):
    verdict = isolated([*LAUNCHERS[launcher], RANKS, "leak"], memory="1500Mi")
    assert (verdict["cause"], verdict["rank"], verdict["origin"]["function"]) == ("oom_kill", 1, "train")
