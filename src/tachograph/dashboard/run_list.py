"""A run in one row, for `tacho ls` and the dashboard."""

from __future__ import annotations

from dataclasses import dataclass

from tachograph.diagnosis.diagnose import diagnose
from tachograph.diagnosis.verdict import Peak
from tachograph.record.run import Recording, Run


@dataclass(frozen=True)
class RunRow:
    id: str
    name: str
    folder: str
    target: str
    started_at: float
    duration: float
    cause: str
    exit_code: int | None
    peak: Peak
    nodes: list[str]
    command: list[str]


def row_of(run: Run, recordings: list[Recording]) -> RunRow:
    verdict = diagnose(run, recordings, brief=True)
    return RunRow(
        id=run.id,
        name=run.name,
        folder=str(run.folder),
        target=run.target,
        started_at=run.created_at,
        duration=verdict.duration,
        cause=verdict.cause,
        exit_code=verdict.exit_code,
        peak=verdict.peak,
        nodes=sorted({recording.place.node for recording in recordings}),
        command=recordings[0].about["command"] if recordings else [],
    )
