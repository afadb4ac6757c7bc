"""What else the user should know. Every rule is asked, and is told the cause."""

from tachograph.diagnosis.findings import (
    allocator_retention,
    child_oom_kill,
    cow_growth,
    cpu_throttled,
    disk_wait,
    gpu_starved,
    gpu_throttled,
    host_memory_pressure,
    memory_growth,
    stalled,
)

RULES = (
    memory_growth.find,
    cow_growth.find,
    allocator_retention.find,
    child_oom_kill.find,
    stalled.find,
    cpu_throttled.find,
    disk_wait.find,
    host_memory_pressure.find,
    gpu_starved.find,
    gpu_throttled.find,
)
