"""Killed for want of memory."""

from __future__ import annotations

from tachograph.common.units import MIB, counted, format_duration, format_size
from tachograph.diagnosis.evidence import Evidence
from tachograph.diagnosis.kills import Kill, fatal_kill
from tachograph.diagnosis.kills.counted import RECORDER_BYTES
from tachograph.diagnosis.pinned import pinned_at_limit
from tachograph.diagnosis.spike import fullest_before, spike
from tachograph.diagnosis.verdict import Cause, Facts
from tachograph.record.tables import Cgroup, Host, JobTotals, Neighbours, Process, Sample

MONITORS_REMEDIES = {
    "Ray": "Ask for more memory, or run fewer tasks at once by giving each a larger `num_cpus` or `memory`.",
    "Dask": "Give each worker a larger `memory_limit`, with fewer workers if need be, or use smaller chunks.",
}


def explain(evidence: Evidence) -> Cause | None:
    kill = fatal_kill(evidence)
    if kill is None:
        return None
    return _by_a_monitor(evidence, kill, kill.monitor) if kill.monitor else _by_the_kernel(evidence, kill)


def _by_the_kernel(evidence: Evidence, kill: Kill) -> Cause:
    fullest = fullest_before(evidence, kill)
    facts = {"limit": limit_text(evidence, kill), "victim": kill.victim_text}
    facts |= _shares(evidence, fullest, kill)
    if sudden := spike(evidence, kill):
        rise = f"from {format_size(sudden.level)} to {format_size(sudden.peak)}"
        facts["spike"] = f"It rose {rise} in the last {format_duration(max(0.1, kill.time - sudden.start))}."
    if (pinned := pinned_at_limit(evidence)) and pinned.seconds >= 3:
        facts["pinned"] = f"It sat at the limit for {format_duration(pinned.seconds)} before the kill."
    facts["source"] = kill.source_text
    if kill.process is not evidence.top and evidence.gave_up:
        facts["source"] += f" The job then exited with code {evidence.exit_code}."
    advice = "Ask for more memory, or hold less at once: smaller batches, fewer workers, data in pieces."
    if "files" in facts and kill.final_size < (kill.limit or 0) / 2:
        advice = "Write those files to a disk, delete them when they are done with, or ask for more memory."
    if "others" in facts:
        advice = "Give the job memory of its own, or end what shares it."
    return Cause("oom_kill", "out of memory", facts, advice, evidence.victim(kill.process), "kernel")


def _by_a_monitor(evidence: Evidence, kill: Kill, monitor: str) -> Cause:
    facts = {"error": kill.said, **({"victim": kill.victim_text} if kill.process else {})}
    facts |= _shares(evidence, fullest_before(evidence, kill), kill)
    reason = f"{kill.killer_text} killed a worker"
    return Cause(
        "oom_kill", reason, facts, MONITORS_REMEDIES[monitor], evidence.victim(kill.process), monitor
    )


def limit_text(evidence: Evidence, kill: Kill) -> str:
    sample = fullest_before(evidence, kill)
    cgroup, host = sample.row(Cgroup), sample.row(Host)
    if kill.scope == "host":
        total = f" {format_size(host.memory_total)}" if host.memory_total else " memory"
        under = (
            f", under the container's limit of {format_size(cgroup.memory_max)}" if cgroup.memory_max else ""
        )
        return f"The host's whole{total} ran out{under}."
    free = (
        "" if host.memory_available is None else f" The host had {format_size(host.memory_available)} free."
    )
    if kill.scope is None or kill.limit is None:
        visible = f" The container's is {format_size(cgroup.memory_max)}." if cgroup.memory_max else ""
        return f"The record does not show which limit was hit.{visible}"
    asked = evidence.metadata["limits_set"]["memory"]
    whose = "set by --memory" if asked and abs(asked - kill.limit) < MIB else "the container's"
    return f"{format_size(kill.limit)} ({whose}).{free}"


def _shares(evidence: Evidence, sample: Sample, kill: Kill) -> Facts:
    """Who else had the memory, where that was a real part of it."""
    job, cgroup, host = sample.row(JobTotals).memory, sample.row(Cgroup), sample.row(Host)
    processes = sample.rows(Process).values()
    if not job:
        return {}
    facts = {}
    if len(processes) > 1:
        facts["job"] = f"{format_size(job)} in {counted(len(processes), 'process')}, when last sampled"
    if kill.scope == "host" and host.memory_total and host.memory_available is not None:
        others = host.memory_total - host.memory_available - max(job, kill.final_size)
        if others > host.memory_total / 2:
            facts["others"] = f"The rest of the host held about {format_size(others)}."
    elif kill.limit and cgroup.memory_anon is not None:
        mapped = sum(process.shmem_share or 0 for process in processes)
        # Files outlast the kill, so a reading from after it counts too.
        around = (
            reading for time, reading in evidence.cgroup_readings if sample.time <= time <= kill.time + 0.5
        )
        shmem = max((reading.memory_shmem or 0 for reading in around), default=0)
        files, others = shmem - mapped, cgroup.memory_anon - (job - mapped)
        if files > kill.limit / 10:
            facts["files"] = f"{format_size(files)} was in /dev/shm or another tmpfs, which counts as memory."
        has_company = cgroup.memory_level or sample.row(Neighbours).present
        if has_company and others - RECORDER_BYTES > kill.limit / 4:
            facts["others"] = f"Other processes under the same limit held about {format_size(others)}."
    return facts
