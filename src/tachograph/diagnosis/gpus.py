"""Questions about GPUs that several rules ask."""

from __future__ import annotations

from tachograph.diagnosis.evidence import Evidence
from tachograph.gpus.grant import Grant
from tachograph.record.tables import Gpu


def label(evidence: Evidence, key: int) -> str:
    event = next((event for event in evidence.events("gpu") if event["id"] == key), None)
    return f"GPU {key} ({', '.join(filter(None, (event['name'], event['uuid'])))})" if event else f"GPU {key}"


def label_of_uuid(evidence: Evidence, uuid: str) -> str:
    return next(
        (label(evidence, each["id"]) for each in evidence.events("gpu") if each["uuid"] == uuid), uuid
    )


def grant(evidence: Evidence) -> Grant:
    return next((Grant.from_json(vars(it)) for it in evidence.events("gpu_share")), Grant(()))


def is_queued(evidence: Evidence) -> bool:
    has_left_the_queue = evidence.ending or evidence.events("start", "gpu_share")
    return evidence.is_running and bool(evidence.events("gpu_wait")) and not has_left_the_queue


def seconds_queued(evidence: Evidence) -> float:
    """Before a job that did start."""
    starts = evidence.events("start")
    return float(starts[0]["time"]) if starts and evidence.events("gpu_wait") else 0.0


def was_used(evidence: Evidence, key: int, time: float) -> bool | None:
    """Whether the job was on that GPU just before then; None where the driver's pids cannot tell."""
    read = (sample for sample in evidence.between(time - 10, time) if key in sample.rows(Gpu))
    counts = [sample.row(Gpu, key).job_processes for sample in read]
    return True if any(counts) else False if counts and None not in counts else None


def held_by_job(evidence: Evidence) -> dict[int, list[tuple[float, Gpu]]]:
    """For each GPU, its readings from while the job was on it."""
    readings: dict[int, list[tuple[float, Gpu]]] = {}
    for sample in evidence.samples_alive:
        for key, gpu in sample.rows(Gpu).items():
            if gpu.job_processes:
                readings.setdefault(key, []).append((sample.time, gpu))
    return readings
