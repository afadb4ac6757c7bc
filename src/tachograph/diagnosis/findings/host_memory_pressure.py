"""The machine itself was short of memory."""

from __future__ import annotations

from tachograph.analysis.trend import stretches
from tachograph.common.units import format_duration, format_size
from tachograph.diagnosis.evidence import Evidence
from tachograph.diagnosis.verdict import Cause, Finding
from tachograph.record.tables import Host, JobTotals, Sample


def find(evidence: Evidence, cause: Cause) -> Finding | None:
    samples = [sample for sample in evidence.samples_alive if sample.row(Host).memory_available is not None]
    steps = [(now.time, _is_short(before, now)) for before, now in zip([*samples[:1], *samples], samples)]
    seconds = sum(stretch.seconds for stretch in stretches(steps))
    if seconds < 3:
        return None
    longest = max(stretches(steps), key=lambda stretch: stretch.seconds)
    worst = min(samples, key=lambda sample: sample.row(Host).memory_available or 0)
    host, job = worst.row(Host), worst.row(JobTotals).memory or 0
    total, available = host.memory_total or 0, host.memory_available or 0
    facts = {
        "host": f"At the worst, {format_size(available)} of {format_size(total)} was available, "
        f"and this job held {format_size(job)}."
    }
    is_mostly_ours = job > (total - available) / 2
    advice = (
        "Hold less, or use a larger machine."
        if is_mostly_ours
        else "Run fewer things on this machine at once."
    )
    summary = f"The host was short of memory for {format_duration(seconds)}."
    return Finding(
        "host_memory_pressure", summary, facts, advice, evidence.node, start=longest.start, end=longest.end
    )


def _is_short(before: Sample, now: Sample) -> bool:
    """Pressure alone is not enough: a container at its own limit raises the host's figure too."""
    old, host = before.row(Host), now.row(Host)
    # At both ends, since one reading says nothing of the time before it.
    available = max(old.memory_available or 0, host.memory_available or 0) / (host.memory_total or 1)
    stalled_usec = (host.pressure_memory_usec or 0) - (old.pressure_memory_usec or 0)
    return available < 0.05 or (available < 0.1 and stalled_usec > 100_000 * (now.time - before.time))
