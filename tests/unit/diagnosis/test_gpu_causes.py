"""GPU memory that ran out and GPUs that failed, and what only looks like it."""

import pytest

from tachograph.common.units import GIB
from tachograph.record.events import GpuFound, GpuLost, GpuShareExceeded, XidReported
from tachograph.record.tables import Gpu, Peaks

LAUNCH_FAILED = "RuntimeError: CUDA error: unspecified launch failure"
OVER_NVLINK = "RuntimeError: CUDA error: Invalid access of peer GPU memory over nvlink or a hardware error"
FALLEN_OFF_THE_BUS, PROGRAMS_OWN_FAULT = 79, 31


@pytest.fixture
def on_gpu(record):
    """A job that uses the first of two GPUs."""
    gpus = {
        0: Gpu(utilization=90, job_processes=1, job_memory=GIB, memory_used=GIB, memory_total=80 * GIB),
        1: Gpu(utilization=0, job_processes=0, job_memory=0, memory_used=0, memory_total=80 * GIB),
    }
    for key in gpus:
        record.add(GpuFound(id=key, uuid=f"GPU-{key}", name="H100"))
    for time in range(100):
        record.sample(time, more={Gpu: gpus})
    return record


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB", "cuda_oom"),
        ("RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate", "cuda_oom"),
        ("cupy.cuda.memory.OutOfMemoryError: Out of memory allocating 8,000 bytes", "cuda_oom"),
        ("RuntimeError: CUDA driver error: out of memory", "cuda_oom"),
        ("RuntimeError: Triton Error [CUDA]: out of memory", "cuda_oom"),
        ("DistBackendError: NCCL error\nLast error:\nFailed to CUDA calloc 10485760 bytes", "cuda_oom"),
        ('RuntimeError: NVML_SUCCESS == r INTERNAL ASSERT FAILED at "CUDACachingAllocator.cpp"', "cuda_oom"),
        ("ResourceExhaustedError: {{device:GPU:0}} failed to allocate memory [Op:AddV2]", "cuda_oom"),
        ("ResourceExhaustedError: {{device:CPU:0}} failed to allocate memory [Op:AddV2]", "error"),
        (OVER_NVLINK, "error"),
        ("RuntimeError: CUDA error: uncorrectable ECC error encountered", "gpu_fault"),
        ("RuntimeError: DefaultCPUAllocator: can't allocate memory", "error"),
        ("XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory allocating 8000 bytes.", "error"),
        (LAUNCH_FAILED, "error"),
    ],
)
def test_errors_with_no_gpu_in_the_record(record, error, cause):
    record.raises(4.9, error)
    assert record.ends(5, 1).cause == cause


@pytest.mark.parametrize(
    ("trouble", "error", "cause"),
    [
        (XidReported(time=98, id=0, xid=FALLEN_OFF_THE_BUS), LAUNCH_FAILED, "gpu_fault"),
        (XidReported(time=98, id=0, xid=FALLEN_OFF_THE_BUS), None, "gpu_fault"),
        (XidReported(time=98, id=0, xid=74), OVER_NVLINK, "gpu_fault"),
        (GpuLost(time=98, id=0), LAUNCH_FAILED, "gpu_fault"),
        (XidReported(time=10, id=0, xid=FALLEN_OFF_THE_BUS), LAUNCH_FAILED, "gpu_fault"),
        (XidReported(time=10, id=0, xid=FALLEN_OFF_THE_BUS), None, "error"),
        (XidReported(time=98, id=0, xid=FALLEN_OFF_THE_BUS), "KeyError: 'label'", "error"),
        (XidReported(time=98, id=1, xid=FALLEN_OFF_THE_BUS), LAUNCH_FAILED, "error"),
        (XidReported(time=98, id=0, xid=PROGRAMS_OWN_FAULT), LAUNCH_FAILED, "error"),
    ],
)
def test_a_fault_is_the_hardwares_on_the_jobs_gpu_and_linked_to_its_end(on_gpu, trouble, error, cause):
    on_gpu.add(trouble)
    if error:
        on_gpu.raises(99.5, error)
    assert on_gpu.ends(99.6, 1).cause == cause


@pytest.mark.parametrize(
    "error",
    [
        "XlaRuntimeError: RESOURCE_EXHAUSTED: Failed to allocate request for 2.00GiB on device ordinal 0",
        "ResourceExhaustedError: Out of memory while trying to allocate 8000 bytes.",
        "ResourceExhaustedError: failed to allocate memory [Op:AddV2]",
    ],
)
def test_words_that_fit_any_device_count_for_a_job_that_used_a_gpu(record, error):
    record.sample(0, more={Peaks: {0: Peaks(gpu_memory=GIB)}})
    record.raises(4.9, error)
    assert record.ends(5, 1).cause == "cuda_oom"


def test_a_job_that_succeeds_after_a_fault_is_ok(on_gpu):
    on_gpu.add(XidReported(time=98, id=0, xid=FALLEN_OFF_THE_BUS))
    assert on_gpu.ends(99.6, 0).cause == "ok"


@pytest.mark.parametrize("status", [0, -15, -9])
def test_a_stop_for_its_share_is_the_cause_however_the_job_takes_it(on_gpu, status):
    on_gpu.add(GpuShareExceeded(time=99, uuid="GPU-0", used=2 * GIB, share=GIB, grace=10))
    assert on_gpu.ends(99.6, status).cause == "gpu_share_exceeded"
