import getpass
import json
import os
from pathlib import Path

import pynvml

from tachograph.common.units import GIB, MIB
from tachograph.record.tables import Gpu
from tests.helpers import needs
from tests.helpers.command import until
from tests.helpers.waiting import await_sample
from tests.rigs import nvml
from tests.rigs.confinement import OWN_PIDS


def test_who_holds_what_and_how_much_of_it_they_use(machine, driver, host_pids):
    driver.set(reserved_mib=512)
    job = machine.hold("tuning", "--gpu-memory", "20Gi", "--gpu-compute", "25")
    job.tell("sleep 60 & echo $!; wait")
    driver.set(used_mib=15 * 1024, process=(int(job.process.stdout.readline()), 4 * GIB))
    driver.set(process=(job.pid, GIB), mps_process=(1, 10 * GIB))
    (gpu,) = machine.gpus()
    assert (gpu["uuid"], gpu["name"], gpu["healthy"]) == (nvml.uuid(0), "Fake H100", True)
    assert (gpu["memory_total"], gpu["memory_outside"]) == (80 * GIB, 10 * GIB)
    assert (gpu["memory_allocatable"], gpu["compute_allocatable"]) == (50 * GIB - 512 * MIB, 75)
    assert gpu["properties"]["compute_capability"] == "9.0"
    (share,) = gpu["shares"]
    assert (share["name"], share["memory"], share["memory_used"]) == ("tuning", 20 * GIB, 5 * GIB)
    table = machine.tacho("gpus").stdout
    assert all(words in table for words in (nvml.uuid(0), "49.5 GiB", "tuning", "5.0 GiB", "outside tacho"))


def test_a_share_whose_use_is_unknown_is_not_counted_twice(machine, driver):
    driver.set(used_mib=10 * 1024)
    job = machine.hold("unmatched", "--gpu-memory", "30Gi")
    driver.set(process=(job.pid, nvml.SIZE_UNKNOWN))
    for used, outside in ((10, 10), (38, 10), (45, 15), (4, 4)):
        driver.set(used_mib=used * 1024)
        (gpu,) = machine.gpus()
        assert gpu["shares"][0]["memory_used"] is None
        assert (gpu["memory_outside"], gpu["memory_allocatable"]) == (outside * GIB, (50 - outside) * GIB)


def test_only_a_hardware_fault_shuts_a_gpu(machine, driver):
    driver.set(count=7)
    driver.set(0, uncorrected_ecc=1, major=7)
    driver.set(1, remap_failed=1)
    driver.set(2, retirement_pending=1, major=7)
    driver.set(3, nvmlDeviceGetHandleByIndex_v2=nvml.GPU_IS_LOST)
    driver.set(4, nvmlDeviceGetFieldValues=nvml.GPU_IS_LOST)
    driver.set(5, corrected_ecc=900, uncorrected_ecc=1, lifelong_ecc=2, remapped_rows=3, remap_pending=1)
    driver.set(6, nvmlDeviceGetTotalEccErrors=nvml.NOT_SUPPORTED, nvmlDeviceGetMigMode=nvml.NOT_SUPPORTED)
    listed = [(gpu["healthy"], gpu["compute_allocatable"]) for gpu in machine.gpus()]
    assert listed == [(False, 0)] * 5 + [(True, 100)] * 2
    assert machine.ask("--gpus", "2").stdout.strip() == f"{nvml.uuid(5)},{nvml.uuid(6)}"
    refusal = machine.ask("--gpus", "3", "--wait", "1h")
    assert refusal.returncode == 125 and "GPU 1 is faulty, as it failed to remap" in refusal.stderr


def test_a_hardware_xid_outlives_the_job_that_saw_it(machine, driver):
    driver.set(count=2)
    job = machine.hold("witness", "--gpus", "2")
    job.event("gpu", id=1)
    driver.set(0, xid=31)
    driver.set(1, xid=74)
    until(lambda: list(driver.shares.glob("*.fault")))
    job.end()
    first, second = machine.gpus()
    assert first["healthy"] and not second["healthy"] and "NVLink" in second["fault"]
    for note in driver.shares.glob("*.fault"):
        note.write_text(f"an-earlier-boot {nvml.uuid(1)} 74\n")
    assert machine.gpus()[1]["healthy"]


def test_a_reset_that_the_driver_asked_for_and_got_opens_the_gpu_again(machine, driver):
    job = machine.hold("witness", "--gpus", "1")
    job.event("gpu", id=0)
    driver.set(0, xid=62, recovery_action=1)
    driver.set(0, xid=154)
    job.event("xid", xid=154)
    job.end("exit 1")
    assert not machine.gpus()[0]["healthy"]
    driver.set(0, recovery_action=0)
    assert machine.gpus()[0]["healthy"] and not list(driver.shares.glob("*.fault"))


def test_a_contained_error_shuts_nothing_and_an_instances_fault_only_that_instance(machine, driver):
    driver.set(0, mig=3)
    job = machine.hold("witness", "--gpus", "1")
    job.event("gpu", uuid=nvml.uuid(nvml.mig(0, 2)))
    driver.set(nvml.mig(0, 1), xid=94)
    driver.set(nvml.mig(0, 2), xid=48)
    job.event("xid", xid=48)
    job.end()
    assert [gpu["healthy"] for gpu in machine.gpus()] == [True, True, False]
    assert len(job.events("xid")) == 2


def test_a_mig_gpu_with_no_instance_in_sight_is_listed_with_the_reason(machine, driver):
    driver.set(0, mig=2, nvmlDeviceGetMigDeviceHandleByIndex=nvml.NO_PERMISSION)
    [gpu] = machine.gpus()
    assert not gpu["healthy"] and "NVIDIA_MIG_MONITOR_DEVICES" in gpu["fault"]


def test_memory_outside_a_share_is_listed_with_its_user_and_pid(machine, driver, host_pids):
    driver.set(utilization=63, used_mib=5 * 1024, process=(os.getpid(), 5 * GIB))
    [gpu] = machine.gpus()
    [outsider] = gpu["outside"]
    assert (outsider["pid"], outsider["user"], outsider["memory_used"]) == (
        os.getpid(),
        getpass.getuser(),
        5 * GIB,
    )
    table = machine.tacho("gpus").stdout
    assert " 63% " in table and f"(pid {os.getpid()})" in table and table.count("outside tacho") == 1


def test_a_share_in_another_container_is_not_counted_twice(machine, driver):
    needs.root()
    machine.hold("contained", "--gpu-memory", "30Gi", within=OWN_PIDS)
    driver.set(used_mib=28 * 1024)
    done = machine.tacho("gpus", "--json", within=OWN_PIDS)
    assert json.loads(done.stdout)[0]["memory_allocatable"] == 50 * GIB


def test_the_kernels_cache_on_a_numa_gpu_leaves_it_free(machine, driver, host_pids):
    driver.set(used_mib=20 * 1024, numa_node=1)
    assert machine.ask("--gpus", "1").returncode == 0
    driver.set(process=(os.getpid(), GIB))
    assert machine.ask("--gpus", "1").returncode == 125


def test_memory_that_is_always_in_use_can_be_ignored(machine, driver):
    driver.set(used_mib=2048)
    assert machine.ask("--gpus", "1").returncode == 125
    assert machine.ask("--gpus", "1", env=machine.tacho.env | {"TACHO_GPU_IGNORE": "2Gi"}).returncode == 0
    refusal = machine.ask("--gpus", "1", env=machine.tacho.env | {"TACHO_GPU_IGNORE": "lots"})
    assert refusal.returncode == 125 and "TACHO_GPU_IGNORE" in refusal.stderr


def test_an_early_r535_driver_gives_every_process_rightly(machine, driver, host_pids, tmp_path):
    machine.tacho.env["LD_LIBRARY_PATH"] = str(nvml.build(tmp_path, "EARLY_R535"))
    for pid, size in ((1, GIB), (os.getpid(), 2 * GIB), (os.getppid(), nvml.SIZE_UNKNOWN)):
        driver.set(process=(pid, size))
    listed = {it["pid"]: it["memory_used"] for it in machine.gpus()[0]["outside"]}
    assert listed == {1: GIB, os.getpid(): 2 * GIB, os.getppid(): None}


def test_bindings_that_lack_a_function_lose_only_that_reading(machine, driver, tmp_path):
    lacking = "del nvmlDeviceGetCurrentClocksEventReasons, nvmlDeviceGetFieldValues, nvmlMemory_v2"
    (tmp_path / "pynvml.py").write_text(f"{Path(pynvml.__file__).read_text()}\n{lacking}\n")
    machine.tacho.env["PYTHONPATH"] = str(tmp_path)
    driver.set(used_mib=1024, reasons=4)
    machine.hold("job")
    await_sample(machine.tacho, lambda it: (it.row(Gpu).memory_used, it.row(Gpu).clock_reasons) == (GIB, 4))


def test_a_faulty_gpu_that_the_job_is_not_on_is_closed_so_that_it_can_be_reset(machine, driver):
    driver.set(count=2)
    own, other = map(driver.device_file, (0, 1))
    job = machine.hold("bystander", "--gpus", "1", "--interval", "0.2s")
    helpers = job.event("start")["helpers"]
    until(lambda: len(openers_of(other, helpers)) == 2)
    driver.set(0, process=(job.pid, GIB))
    driver.set(1, xid=62)
    until(lambda: not openers_of(other, helpers), seconds=60)
    assert len(until(lambda: len(found := openers_of(own, helpers)) == 2 and found)) == 2


def openers_of(path, pids):
    links = ((pid, os.path.realpath(it)) for pid in pids for it in Path(f"/proc/{pid}/fd").iterdir())
    return {pid for pid, target in links if target == str(path)}


def test_a_job_with_no_share_is_warned_on_anothers_gpu(machine, driver, host_pids):
    machine.hold("booked", "--gpus", "1")
    intruder = machine.hold("intruder")
    driver.set(process=(intruder.pid, GIB))
    assert "booked holds a share" in intruder.event("warning", topic="gpu_unbooked")["text"]


def test_a_waiter_keeps_only_the_gpus_that_it_needs(machine, driver):
    driver.set(count=4)
    machine.hold("everywhere", "--gpus", "4", "--gpu-memory", "2Gi")
    machine.queue("patient", "--gpus", "1")
    assert machine.ask("--gpus", "3", "--gpu-memory", "1Gi").stdout.split() == [
        ",".join(map(nvml.uuid, (1, 2, 3)))
    ]
    refusal = machine.ask("--gpus", "4", "--gpu-memory", "1Gi").stderr
    assert (
        refusal.count("but kept for") == 1
        and "GPU 0: 78.0 GiB and 100% compute left, but kept for" in refusal
    )


def test_a_mig_instance_is_a_whole_device(machine, driver):
    driver.set(0, mig=2)
    instances = [nvml.uuid(nvml.mig(0, slot)) for slot in range(2)]
    assert machine.hold("small", "--gpu-memory", "1Gi").uuids == instances[:1]
    listed = [(gpu["uuid"], gpu["memory_allocatable"]) for gpu in machine.gpus()]
    assert listed == [(instances[0], 0), (instances[1], 10 * GIB)]
    assert "can never fit" in machine.ask("--gpu-memory", "11Gi").stderr


def test_a_machine_without_a_driver(machine, driver):
    driver.set(nvmlInitWithFlags=nvml.DRIVER_NOT_LOADED)
    assert machine.gpus() == []
    done = machine.ask("--gpus", "1")
    assert done.returncode == 125 and "driver is not loaded" in done.stderr


def test_a_bad_target_does_not_hide_the_others(machine):
    done = machine.tacho("gpus", "--json", "--target", "nonsense://", "--target", "local")
    assert done.returncode == 1 and "cannot list the GPUs of nonsense://" in done.stderr
    assert [(gpu["target"], gpu["uuid"]) for gpu in json.loads(done.stdout)] == [("local", nvml.uuid(0))]
