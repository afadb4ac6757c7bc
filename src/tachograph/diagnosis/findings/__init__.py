"""What else the user should know. Every rule is asked, and is told the cause."""

from tachograph.diagnosis.findings import gpu, memory, progress
from tachograph.diagnosis.rules import FindingRule

RULES: tuple[FindingRule, ...] = (
    memory.memory_growth,
    memory.cow_growth,
    memory.allocator_retention,
    memory.child_oom_kill,
    progress.stalled,
    progress.cpu_throttled,
    progress.waited_for_disk,
    memory.host_memory_pressure,
    gpu.gpu_starved,
    gpu.gpu_throttled,
)
