"""Through the real nvidia-ml-py bindings, against the tests' own NVML library."""

import pytest

from tachograph.common.units import GIB, MIB
from tachograph.record.events import Unobserved
from tachograph.record.tables import Gpu, Host
from tests.helpers import jobs, needs
from tests.helpers.command import python, until
from tests.helpers.waiting import READS_A_LINE, await_sample, has, run_until
from tests.rigs import nvml
from tests.rigs.confinement import OWN_PIDS

FAILS_ON_A_LINE = python("raise RuntimeError(input())")


def latest(tacho, gpu=0):
    return {row["metric"]: float(row["value"]) for row in tacho.rows() if row["id"] == nvml.uuid(gpu)}


def await_reading(tacho, condition, gpu=0):
    await_sample(tacho, lambda sample: condition(sample.row(Gpu, gpu)))


def test_every_gpu_and_the_jobs_own_memory(tacho, driver):
    driver.set(count=2)
    driver.set(
        1,
        utilization=87,
        used_mib=30_720,
        reserved_mib=500,
        power=412_000,
        temperature=66,
        clock=1400,
        reasons=4,
    )
    process = tacho.start("run", *jobs.WAITS_FOR_A_LINE)
    job = tacho.started()["pid"]
    driver.set(1, process=(1, 20 * GIB))
    driver.set(1, process=(job, 10 * GIB), mps_process=(job, 10 * GIB))
    await_reading(tacho, lambda gpu: gpu.job_memory, gpu=1)
    assert latest(tacho, 1) == {
        "gpu_utilization": 87,
        "gpu_memory_utilization": 0,
        "gpu_memory_used": 30 * GIB,
        "gpu_memory_total": 80 * GIB,
        "gpu_job_memory": 10 * GIB,
        "gpu_job_processes": 1,
        "gpu_power_mw": 412_000,
        "gpu_power_limit_mw": 700_000,
        "gpu_temperature": 66,
        "gpu_sm_clock_mhz": 1400,
        "gpu_sm_clock_max_mhz": 1980,
        "gpu_clock_reasons": 4,
    }
    assert latest(tacho, 0)["gpu_job_memory"] == 0
    assert "GPU memory 10.0 GiB" in process.communicate("\n")[1]
    assert tacho.why()["suggested"]["gpu_memory"] == 12 * GIB


def test_what_a_device_does_not_support_is_unknown_and_not_zero(tacho, driver):
    driver.set(
        used_mib=7,
        reasons=1,
        nvmlDeviceGetUtilizationRates=nvml.NOT_SUPPORTED,
        nvmlDeviceGetPowerUsage=nvml.NO_PERMISSION,
    )
    driver.set(
        nvmlDeviceGetMemoryInfo_v2=nvml.FUNCTION_NOT_FOUND, nvmlDeviceRegisterEvents=nvml.NOT_SUPPORTED
    )
    driver.set(nvmlDeviceGetCurrentClocksEventReasons=nvml.FUNCTION_NOT_FOUND)
    process = tacho.start("run", *jobs.WAITS_FOR_A_LINE)
    driver.set(process=(tacho.started()["pid"], nvml.SIZE_UNKNOWN))
    await_reading(tacho, lambda gpu: gpu.job_processes)
    values = latest(tacho)
    assert (values["gpu_memory_used"], values["gpu_clock_reasons"]) == (7 * MIB, 1)
    assert not {"gpu_utilization", "gpu_power_mw"} & values.keys()
    assert tacho.recordings()[0].samples.last().row(Gpu).job_memory is None
    assert "cannot read" not in process.communicate("\n")[1]
    assert any("Xid" in gap for gap in tacho.why()["unseen"])


def test_in_a_container_a_host_pid_is_nobodys(tacho, driver):
    needs.root()
    driver.set(process=(987_654, GIB))
    run_until(tacho, has(Gpu), READS_A_LINE, within=OWN_PIDS)
    assert "gpu_memory_used" in latest(tacho) and "gpu_job_memory" not in latest(tacho)


@pytest.mark.parametrize("call", ["nvmlInitWithFlags", "nvmlDeviceGetPowerUsage"])
def test_a_call_that_hangs_costs_only_gpu_data_and_one_warning(tacho, driver, call):
    driver.set(**{call: nvml.HANG})
    process = tacho.start("run", "sh", "-c", "read line; echo out; exit 3")
    until(lambda: sum(map(has(Host), until(tacho.recordings)[0].samples)) > 5)
    printed, said = process.communicate("\n")
    assert (process.returncode, printed) == (3, "out\n")
    assert said.count("cannot read GPUs (it does not answer)") == 1
    assert len(tacho.values("host_memory_total")) > 5 and not latest(tacho)


@pytest.mark.parametrize(("code", "warnings"), [(nvml.VERSION_MISMATCH, 1), (nvml.DRIVER_NOT_LOADED, 0)])
def test_a_driver_that_will_not_start(tacho, driver, code, warnings):
    driver.set(nvmlInitWithFlags=code)
    process = tacho.start("run", *READS_A_LINE)
    until(lambda: any(it.subject == "GPUs" for it in until(tacho.recordings)[0].events_of(Unobserved)))
    said = process.communicate("\n")[1]
    assert (process.returncode, said.count("cannot read GPUs")) == (0, warnings)
    assert "Not recorded: GPUs" in said


@pytest.mark.parametrize(
    ("gpu", "trouble", "cause"),
    [
        (0, {"xid": 79}, "gpu_fault"),
        (0, {"nvmlDeviceGetUtilizationRates": nvml.GPU_IS_LOST}, "gpu_fault"),
        (0, {"xid": 31}, "error"),  # the application's own fault
        (1, {"xid": 79}, "error"),  # not the job's GPU
    ],
)
def test_a_gpu_fault(tacho, driver, gpu, trouble, cause):
    driver.set(count=2)
    process = tacho.start("run", *FAILS_ON_A_LINE)
    driver.set(0, process=(tacho.started()["pid"], GIB))
    await_reading(tacho, lambda reading: reading.job_memory)
    driver.set(gpu, **trouble)
    process.communicate("CUDA error: unspecified launch failure\n")
    verdict = tacho.why()
    assert verdict["cause"] == cause
    assert (nvml.uuid(0) in verdict["evidence"].get("gpu", "")) == (gpu == 0)


def test_cuda_oom_says_who_held_the_card(tacho, driver):
    process = tacho.start("run", *FAILS_ON_A_LINE)
    driver.set(used_mib=81_000, process=(tacho.started()["pid"], 9 * GIB))
    await_reading(tacho, lambda reading: reading.job_memory)
    process.communicate("CUDA out of memory. Tried to allocate 2.00 GiB\n")
    verdict = tacho.why()
    assert verdict["cause"] == "cuda_oom" and verdict["advice"].startswith("Other processes held 70.1 GiB")
