import os
import signal
from contextlib import closing

from tachograph.common.units import GIB
from tachograph.record.events import StartFailed
from tests.helpers.command import TACHO, until
from tests.rigs import nvml
from tests.rigs.terminal import Shell


def test_parts_are_packed_and_a_refusal_says_who_holds_what(machine, driver):
    driver.set(count=3)
    driver.set(2, used_mib=30 * 1024)
    assert machine.hold("first", "--gpu-memory", "40Gi").uuids == [nvml.uuid(2)]
    assert machine.hold("second", "--gpu-memory", "20Gi", "--gpu-compute", "60").uuids == [nvml.uuid(0)]
    assert machine.ask("--gpu-compute", "40").stdout.strip() == nvml.uuid(0)
    refusal = machine.ask("--gpus", "2")
    assert (refusal.returncode, refusal.stdout) == (125, "")
    assert "second holds 20.0 GiB and 60% compute" in refusal.stderr
    assert "30.0 GiB is in use outside tacho" in refusal.stderr
    assert machine.tacho.recordings()[-1].first(StartFailed).no_room
    assert machine.holders() == [["second"], [], ["first"]]


def test_the_choice_is_bounded_by_what_was_inherited(machine, driver):
    driver.set(count=4)
    machine.tacho.env["CUDA_VISIBLE_DEVICES"] = "3,1"
    assert (
        machine.ask("--gpus", "2", "--gpu-memory", "1Gi").stdout.strip() == f"{nvml.uuid(1)},{nvml.uuid(3)}"
    )
    refusal = machine.ask("--gpus", "3", "--wait", "1h")
    assert refusal.returncode == 125 and "can never fit" in refusal.stderr and "leaves 2" in refusal.stderr
    assert not machine.tacho.recordings()[-1].first(StartFailed).no_room
    env, said = machine.environment()
    assert env["CUDA_VISIBLE_DEVICES"] == "3,1" and "PYTORCH_ALLOC_CONF" not in env and "GPU" not in said


def test_the_job_gets_numbers_as_deepspeed_needs_and_the_uuids_beside_them(machine, driver):
    driver.set(count=4)
    env, _ = machine.environment(
        "--gpus", "2", "--env", f"CUDA_VISIBLE_DEVICES={nvml.uuid(1)},{nvml.uuid(3)}"
    )
    assert (env["CUDA_VISIBLE_DEVICES"], env["CUDA_DEVICE_ORDER"]) == ("1,3", "PCI_BUS_ID")
    assert env["TACHO_GPU_UUIDS"] == f"{nvml.uuid(1)},{nvml.uuid(3)}"


def test_a_display_does_not_take_a_gpu_but_an_exclusive_one_is_given_whole(machine, driver):
    driver.set(used_mib=900, graphics_process=(1, 800 << 20), compute_mode=3)
    assert "has all of" in machine.ask("--gpu-memory", "1Gi").stderr
    driver.set(process=(1, 800 << 20))
    assert machine.ask("--gpus", "1").returncode == 125


def test_the_queue_keeps_the_order_of_arrival(machine):
    holder = machine.hold("holder", "--gpu-memory", "50Gi")
    large, small = machine.queue("large", "--gpus", "1"), machine.queue("small", "--gpu-memory", "1Gi")
    assert "Ahead in the queue" in machine.ask("--gpu-memory", "1Gi").stderr
    verdict = machine.tacho.why("large")
    assert verdict["cause"] == "running" and "waiting up to 90 s for 1 whole GPU" in verdict["summary"]
    holder.end()
    large.started()
    (gpu,) = machine.gpus()
    assert [[each["name"] for each in gpu[key]] for key in ("shares", "waiting")] == [["large"], ["small"]]
    large.end()
    small.started().end()
    assert small.process.returncode == 0


def test_a_waiter_holds_up_only_the_gpus_that_it_could_use(machine, driver):
    driver.set(count=2)
    driver.set(0, used_mib=9000)
    machine.queue("bound", "--gpus", "1", "--env", "CUDA_VISIBLE_DEVICES=0")
    assert machine.ask("--gpu-memory", "1Gi").stdout.strip() == nvml.uuid(1)


def test_a_wait_ends_by_time_by_stop_and_by_a_signal(machine, driver):
    driver.set(used_mib=9000)
    late = machine.ask("--gpus", "1", "--wait", "100ms")
    assert late.returncode == 125 and "no room for 1 whole GPU after" in late.stderr
    detached = machine.ask("--name", "detached", "--detach", "--gpus", "1", "--wait", "90s")
    assert detached.returncode == 0 and "detached is queued" in detached.stderr
    assert machine.tacho("stop", "detached").returncode == 0
    assert "`tacho stop` ended the wait" in machine.tacho.why("detached")["summary"]
    attached = machine.queue("attached", "--gpus", "1")
    os.killpg(attached.process.pid, signal.SIGINT)
    assert "SIGINT ended the wait" in attached.process.communicate()[1]
    assert "no_room" not in attached.event("start_failed") and not list(driver.shares.iterdir())


def test_a_wait_under_nohup_outlasts_a_hangup(machine, driver):
    driver.set(used_mib=9000)
    waiter = machine.queue("waiter", "--gpus", "1", within=["nohup"])
    os.killpg(waiter.process.pid, signal.SIGHUP)
    driver.set(used_mib=0)
    waiter.started().end()
    assert waiter.process.returncode == 0


def test_a_gpu_without_a_memory_figure_is_taken_by_the_processes_on_it(machine, driver):
    driver.set(nvmlDeviceGetMemoryInfo=nvml.NOT_SUPPORTED, nvmlDeviceGetMemoryInfo_v2=nvml.NOT_SUPPORTED)
    assert machine.gpus()[0]["memory_used"] is None and machine.ask("--gpus", "1").returncode == 0
    driver.set(process=(1, 9 * GIB))
    refusal = machine.ask("--gpus", "1")
    assert refusal.returncode == 125 and "9.0 GiB is in use outside tacho" in refusal.stderr


def test_a_gpu_that_needs_a_reset_or_has_no_uuid_is_not_given(machine, driver):
    reset_required, unknown = 16, 999
    driver.set(count=3)
    driver.set(0, nvmlDeviceGetUUID=unknown)
    driver.set(1, nvmlDeviceGetComputeMode=reset_required)
    assert [gpu["healthy"] for gpu in machine.gpus()] == [False, False, True]
    assert machine.ask("--gpus", "1").stdout.strip() == nvml.uuid(2)


def test_a_wait_obeys_the_terminal(machine, driver):
    driver.set(used_mib=9000)
    with closing(Shell(machine.tacho.env, machine.tacho.folder)) as shell:
        shell.type(f"{TACHO} run --gpus 1 --wait 90s -- true\n")
        shell.expect("outside tacho")
        shell.type("\x1a")
        shell.expect("Stopped")
        shell.type("fg\n")
        until(lambda: os.tcgetpgrp(shell.fd) != shell.pid)
        shell.type("\x03")
        shell.expect("ended the wait")
        assert shell.status() == 130 and not list(driver.shares.iterdir())


def test_a_share_beside_other_limits(machine, confine):
    limits = ("--memory", "200Mi", "--shm", "8Mi")
    assert machine.ask("--gpus", "1", *limits, within=confine()).stdout.strip() == nvml.uuid(0)
    assert "leave out one" in machine.ask("--gpus", "1", "--mps", "--shm", "8Mi").stderr


def test_a_frozen_waiter_loses_its_hold_on_the_queue(machine, driver):
    driver.set(used_mib=9000)
    waiter = machine.queue("frozen", "--gpus", "1")
    pid = waiter.process.pid
    with open(f"/proc/{pid}/task/{pid}/children") as children:
        holder = int(children.read().split()[0])
    os.kill(holder, signal.SIGSTOP)
    try:

        def passes_it():
            for entry in driver.shares.iterdir():
                os.utime(entry, (0, entry.stat().st_mtime - 60))
            return machine.ask("--gpu-memory", "1Gi").returncode == 0

        until(passes_it)
    finally:
        os.kill(holder, signal.SIGKILL)


def test_a_driver_that_hangs_can_be_interrupted(machine, driver):
    driver.set(nvmlInitWithFlags=nvml.HANG)
    process = machine.tacho.start("run", "--gpus", "1", "--", "true")
    until(lambda: list(driver.shares.iterdir()))
    process.terminate()
    assert process.wait(30) == 125 and not list(driver.shares.iterdir())


def test_auto_goes_by_earlier_runs_and_does_not_creep_up(machine, driver):
    unknown = machine.ask("--name", "nightly", "--gpu-memory", "auto")
    assert unknown.returncode == 125 and "--gpus 1" in unknown.stderr
    for flags, used in ((["--gpus", "1"], 10 * GIB), (["--gpu-memory", "auto"], 12 * GIB - 1)):
        job = machine.hold("nightly", *flags)
        driver.set(process=(job.pid, used))
        machine.await_job_memory(used)
        job.end()
        assert "has 12.0 GiB of" in machine.ask("--name", "nightly", "--gpu-memory", "auto").stderr
