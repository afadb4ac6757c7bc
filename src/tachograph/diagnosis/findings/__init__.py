"""What else the user should know. Every rule is asked, and is told the cause."""

from tachograph.diagnosis.findings import gpu, gpu_memory, memory, progress, stalls, time
from tachograph.diagnosis.rules import FindingRule, RunRule

RULES: tuple[FindingRule, ...] = (
    memory.memory_growth,
    memory.cow_growth,
    memory.allocator_retention,
    memory.child_oom_kill,
    gpu_memory.gpu_memory_growth,
    gpu_memory.gpu_fragmentation,
    stalls.stalled,
    progress.cpu_throttled,
    time.cpu_contention,
    progress.waited_for_disk,
    memory.host_memory_pressure,
    gpu.gpu_starved,
    gpu.gpu_throttled,
    gpu.gpu_unused,
)
RUN_RULES: tuple[RunRule, ...] = (
    time.nan_loss,
    time.straggler,
    time.input_bound,
    time.slower_steps,
    time.long_pauses,
)
