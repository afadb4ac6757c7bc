import json

from tachograph.common.units import GIB, MIB
from tests.helpers.command import until
from tests.rigs import nvml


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
    driver.set(0, uncorrected_ecc=1)
    driver.set(1, remap_failed=1)
    driver.set(2, retirement_pending=1)
    driver.set(3, nvmlDeviceGetHandleByIndex_v2=nvml.GPU_IS_LOST)
    driver.set(4, nvmlDeviceGetTotalEccErrors=nvml.GPU_IS_LOST)
    driver.set(5, corrected_ecc=900, lifelong_ecc=2, remapped_rows=3)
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
