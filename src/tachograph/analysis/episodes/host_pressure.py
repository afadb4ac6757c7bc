"""The machine itself being short of memory."""

from __future__ import annotations

from dataclasses import dataclass

from tachograph.analysis import thresholds
from tachograph.analysis.conditions import host_is_full
from tachograph.analysis.episodes import Episode
from tachograph.analysis.node import NodeModel
from tachograph.analysis.series import increase, spans_where
from tachograph.record.tables import Host, Sample


@dataclass(frozen=True)
class HostPressure(Episode):
    """The longest stretch in which the host was short of memory."""

    total_seconds: float  # of all such stretches
    # At the worst moment:
    available: int
    host_memory: int
    job_memory: int


def host_pressure(node: NodeModel) -> HostPressure | None:
    known = [
        (sample, host.memory_available, host.memory_total)
        for sample in node.samples_alive
        if (host := sample.row(Host)).memory_available is not None and host.memory_total is not None
    ]
    samples = [sample for sample, _, _ in known]
    spans = spans_where(
        [(now.time, _was_short(before, now)) for before, now in zip(samples[:1] + samples, samples)]
    )
    seconds = sum(span.seconds for span in spans)
    if seconds < thresholds.HOST_PRESSURE_SECONDS:
        return None
    worst, available, total = min(known, key=lambda reading: reading[1])
    longest = max(spans, key=lambda span: span.seconds)
    return HostPressure(*longest, seconds, available, total, worst.memory_seen)


def _was_short(before: Sample, now: Sample) -> bool:
    """Whether the host was full at both samples, since one says nothing of the time before it.

    Pressure alone is not enough: a container at its own limit raises the host's figure too.
    """
    old, new = before.row(Host), now.row(Host)
    stalled_usec = increase(old.pressure_memory_usec, new.pressure_memory_usec)
    notable_usec = thresholds.HOST_STALLED_SHARE * 1e6 * (now.time - before.time)
    has_stalled = stalled_usec is not None and stalled_usec > notable_usec
    return host_is_full(old, has_stalled) and host_is_full(new, has_stalled)
