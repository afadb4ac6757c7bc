"""A `tacho run` inside a job that has a share."""

import pytest

from tachograph.common.units import GIB
from tests.helpers.command import TACHO, is_alive, until

pytestmark = pytest.mark.usefixtures("host_pids")

INNER = f"{TACHO} run --no-heap --no-record --name inner"


def test_a_request_that_only_the_enclosing_share_blocks_is_refused_at_once(machine):
    outer = machine.hold("outer", "--gpus", "1")
    said = outer.end(f"{INNER} --gpus 1 --wait 30s -- true")
    assert outer.process.returncode == 125 and "inside outer" in said and "waiting up to" not in said


def test_a_detached_run_may_queue_for_the_enclosing_share(machine):
    outer = machine.hold("outer", "--gpus", "1")
    outer.end(f"{INNER} --detach --gpus 1 --wait 90s -- true")
    assert outer.process.returncode == 0
    until(lambda: machine.tacho.why("inner")["cause"] == "ok")


def test_frameworks_are_fitted_to_the_inner_share(machine):
    own = ("--env", "PYTORCH_ALLOC_CONF=expandable_segments:True", "--env", "TF_PER_DEVICE_MEMORY_LIMIT_MB=7")
    names = ["PYTORCH_ALLOC_CONF", "XLA_PYTHON_CLIENT_MEM_FRACTION", "TF_PER_DEVICE_MEMORY_LIMIT_MB"]
    inner = [*INNER.split(), "--gpu-memory", "21Gi", "--", "printenv", *names]
    printed = machine.ask("--gpu-memory", "41Gi", *own, command=inner).stdout.split()
    assert printed == ["expandable_segments:True,per_process_memory_fraction:0.25", "0.25", "7"]


def test_memory_in_an_inner_share_does_not_count_against_the_outer(machine, driver):
    outer = machine.hold("outer", "--gpu-memory", "2Gi", "--env", "TACHO_GPU_GRACE=200ms")
    outer.tell(f"{INNER} --gpu-memory 20Gi -- sh -c 'echo $$; exec sleep 60'")
    inner = int(outer.process.stdout.readline())
    driver.set(process=(inner, 19 * GIB))
    driver.set(process=(outer.pid, 3 * GIB))
    outer.process.wait(60)
    assert outer.event("gpu_share_exceeded")["used"] == 3 * GIB and not is_alive(inner)
