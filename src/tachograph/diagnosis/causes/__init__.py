"""Why a job ended. The first rule that answers gives the cause."""

from tachograph.diagnosis.causes import (
    crash,
    cuda_oom,
    disk_full,
    error,
    fd_limit,
    gpu_fault,
    lost,
    oom_kill,
    pid_limit,
    plain,
    shm_full,
    signalled,
    stopped,
    time_limit,
)

RULES = (
    plain.not_started,
    plain.running,
    stopped.explain,
    time_limit.explain,
    plain.succeeded,
    oom_kill.by_kernel,
    oom_kill.by_ray,
    gpu_fault.explain,
    lost.explain,
    cuda_oom.explain,
    shm_full.explain,
    fd_limit.explain,
    pid_limit.explain,
    disk_full.explain,
    crash.explain,
    signalled.explain,
    error.explain,
)
