"""Where in Slurm a recorder ran: the `slurm` field of its metadata."""

from __future__ import annotations

from typing import Any, NamedTuple


class SlurmPlace(NamedTuple):
    """A job, and within it a step and a task."""

    job: int
    restarts: int = 0  # how often the job had been requeued
    array_job: int | None = None
    array_task: int | None = None
    step: int | None = None  # None in a batch script or an interactive shell
    task: int | None = None
    tasks: int | None = None  # of the step
    is_whole_task: bool = False  # the recorder is the process that Slurm started, and signals
    log: str | None = None  # the batch script's stderr, where Slurm says why it ends a job

    @classmethod
    def of(cls, stored: dict[str, Any] | None) -> SlurmPlace | None:
        """From the stored form. A later release's fields are dropped."""
        return cls(**{name: stored[name] for name in cls._fields if name in stored}) if stored else None

    @property
    def job_label(self) -> str:
        """The job as squeue shows it."""
        return str(self.job) if self.array_job is None else f"{self.array_job}_{self.array_task}"

    @property
    def step_label(self) -> str:
        return self.job_label if self.step is None else f"{self.job_label}.{self.step}"

    def answers_to(self, reference: str) -> bool:
        """Whether that is one of Slurm's names for it, or for something that it is part of."""
        jobs = {str(self.job), self.job_label}
        steps = {f"{job}.{'batch' if self.step is None else self.step}" for job in jobs}
        return reference in jobs | steps or (self.array_job is not None and reference == str(self.array_job))
