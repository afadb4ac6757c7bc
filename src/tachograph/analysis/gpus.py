"""The GPUs that a job was given, and its use of them."""

from __future__ import annotations

from tachograph.analysis import thresholds
from tachograph.analysis.node import NodeModel
from tachograph.analysis.summary import reader
from tachograph.gpus.grant import Grant
from tachograph.record.events import GpuFound, GpuGranted
from tachograph.record.tables import Gpu


def grant(node: NodeModel) -> Grant:
    granted = node.recording.first(GpuGranted)
    return Grant.from_json(granted.as_json()) if granted else Grant(())


def number(node: NodeModel, key: int) -> int:
    """A GPU's number in nvidia-smi. A MIG instance has its GPU's."""
    return next((it.parent for it in node.events(GpuFound) if it.id == key and it.parent is not None), key)


def was_used(node: NodeModel, key: int, time: float) -> bool | None:
    """Whether the job was on that GPU just before then; None where the driver's pids cannot tell."""
    samples = node.between(time - thresholds.GPU_USED_SECONDS, time)
    counts = [sample.row(Gpu, key).job_processes for sample in samples if key in sample.rows(Gpu)]
    if any(counts):
        return True
    return False if counts and None not in counts else None


def never_used(node: NodeModel) -> list[int]:
    """The keys of the booked GPUs on which the driver never listed the job, though it could have."""
    least = thresholds.GPU_UNUSED_LIVE_SECONDS if node.is_running else thresholds.GPU_UNUSED_SECONDS
    granted = {portion.uuid for portion in grant(node).gpus}
    if not granted or node.end - node.seconds_queued < least or not node.was_sampled_to_the_end:
        return []
    used = {key for it in reader.intervals(node) for key in it.gpus}
    used |= {pool.row.gpu for pool in node.recording.gpu_heap.last}
    keys = [gpu.id for gpu in node.events(GpuFound) if gpu.uuid in granted and gpu.id not in used]
    return [key for key in keys if _showed_no_use([it.row(Gpu, key) for it in node.samples_alive])]


def _showed_no_use(readings: list[Gpu]) -> bool:
    """Memory that is nobody's may be the job's, as under an MPS server that is listed in its place."""
    known = [it for it in readings if it.job_processes is not None]
    sizes = [it.memory_used for it in known if it.memory_used is not None]
    has_moved = not sizes or max(sizes) - min(sizes) > thresholds.GPU_ROUNDING_BYTES
    is_watched = len(known) >= thresholds.GPU_WATCHED_SHARE * len(readings)
    return is_watched and not has_moved and not any(it.job_processes for it in known)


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
