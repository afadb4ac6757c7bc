"""The GPUs that a job was given, and its use of them."""

from __future__ import annotations

from tachograph.analysis import thresholds
from tachograph.analysis.node import NodeModel
from tachograph.gpus.grant import Grant
from tachograph.record.events import GpuFound, GpuGranted
from tachograph.record.tables import Gpu


def grant(node: NodeModel) -> Grant:
    granted = node.recording.first(GpuGranted)
    return Grant.from_json(granted.as_json()) if granted else Grant(())


def was_used(node: NodeModel, key: int, time: float) -> bool | None:
    """Whether the job was on that GPU just before then; None where the driver's pids cannot tell."""
    samples = node.between(time - thresholds.GPU_USED_SECONDS, time)
    counts = [sample.row(Gpu, key).job_processes for sample in samples if key in sample.rows(Gpu)]
    if any(counts):
        return True
    return False if counts and None not in counts else None


def readings_while_used(node: NodeModel) -> dict[int, list[tuple[float, Gpu]]]:
    """For each GPU, its readings from while the job was on it."""
    readings: dict[int, list[tuple[float, Gpu]]] = {}
    for sample in node.samples_alive:
        for key, gpu in sample.rows(Gpu).items():
            if gpu.job_processes:
                readings.setdefault(key, []).append((sample.time, gpu))
    return readings


def fullest_at_end(node: NodeModel) -> tuple[int, Gpu] | None:
    """The key and the fullest reading of the job's GPUs, in its last moments."""
    granted = {portion.uuid for portion in grant(node).gpus}
    keys = {gpu.id for gpu in node.events(GpuFound) if gpu.uuid in granted}
    recent = [
        (bool(gpu.job_processes), gpu.memory_used / gpu.memory_total, key, gpu)
        for sample in node.last_moments()
        for key, gpu in sample.rows(Gpu).items()
        if gpu.memory_used and gpu.memory_total and (gpu.job_processes or key in keys)
    ]
    return max(recent, key=lambda reading: reading[:2])[2:] if recent else None
