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
    shm_full,
    signalled,
    state,
    stopped,
)
from tachograph.diagnosis.rules import CauseRule

RULES: tuple[CauseRule, ...] = (
    state.queued_for_gpus,
    state.not_started,
    state.pending,
    state.running,
    stopped.over_gpu_share,
    stopped.by_agent,
    stopped.by_user,
    stopped.evicted,
    stopped.torn_down,
    stopped.at_time_limit,
    state.succeeded,
    oom_kill.explain,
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
