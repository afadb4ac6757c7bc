"""One kill, whatever the evidence for it."""

from __future__ import annotations

from dataclasses import dataclass

from tachograph.common.units import format_size
from tachograph.record.run import ProcessInfo


@dataclass(frozen=True)
class Kill:
    time: float
    is_job: bool  # False for a neighbour, and where nothing shows whose it was
    process: ProcessInfo | None = None
    resident: int | None = None
    scope: str | None = None  # what ran out: "cgroup" or "host"
    limit: int | None = None
    is_logged: bool = False
    with_group: bool = False  # killed only because another process in its cgroup was
    unseen_gain: int = 0  # what an unlogged victim must have taken on after its last sample
    flagged_by: str | None = None  # Docker or Kubernetes, where its word is all the evidence
    monitor: str | None = None  # Ray or Dask, where that did the killing and not the kernel
    said: str = ""  # by the monitor

    @property
    def final_size(self) -> int:
        return (self.resident or 0) + self.unseen_gain

    @property
    def killer_text(self) -> str:
        return f"{self.monitor}'s memory monitor" if self.monitor else "The kernel"

    @property
    def victim_text(self) -> str:
        if self.process is None and self.flagged_by:
            return "The record does not show which process the kernel chose."
        if self.process is None:
            return "a process that ended too soon to be sampled"
        holding = "holding" if self.is_logged else "last seen holding"
        return self.process.label + (f", {holding} {format_size(self.resident)}" if self.resident else "")

    @property
    def source_text(self) -> str:
        if self.is_logged:
            return "The kernel log names the victim."
        if self.monitor:
            return f"{self.monitor} names the victim in the job's output."
        if self.flagged_by:
            guess = " The victim is inferred: it was the largest at the last sample." if self.resident else ""
            return f"{self.flagged_by} reports an OOM kill in the container.{guess}"
        return "The cgroup's count of OOM kills rose" + (" as this process ended." if self.process else ".")
