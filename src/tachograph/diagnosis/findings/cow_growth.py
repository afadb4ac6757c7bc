"""Forked workers copying the pages that they began by sharing."""

from __future__ import annotations

from itertools import groupby
from typing import NamedTuple

from tachograph.common.units import MIB, format_duration, format_size
from tachograph.diagnosis.evidence import Evidence, remembered
from tachograph.diagnosis.verdict import Cause, Finding
from tachograph.record.tables import Pss


class Copying(NamedTuple):
    size: int
    seconds: float
    processes: int
    end: float = 0


class _Sweep(NamedTuple):
    time: float
    rows: dict[int, Pss]


def find(evidence: Evidence, cause: Cause) -> Finding | None:
    copied = copying(evidence)
    if copied is None:
        return None
    facts = {
        "copies": f"{copied.processes} processes came to hold {format_size(copied.size)} more "
        f"in {format_duration(copied.seconds)}, though none of them allocated it"
    }
    advice = (
        "A forked worker copies each page that it writes to, and merely reading a Python object writes its "
        "reference count. Keep the dataset in NumPy, Arrow or a mapped file instead of lists and dicts, "
        "or use fewer workers."
    )
    summary = f"Forked workers copied {format_size(copied.size)} of their parent's memory."
    return Finding(
        "cow_growth", summary, facts, advice, evidence.node, start=copied.end - copied.seconds, end=copied.end
    )


@remembered
def copying(evidence: Evidence) -> Copying | None:
    """A copied page raises the sum of PSS and leaves every RSS as it was."""
    sweeps: dict[int | None, _Sweep] = {}
    for sample in evidence.samples_alive:
        if rows := sample.rows(Pss):
            sweeps.setdefault(next(iter(rows.values())).sweep, _Sweep(sample.time, rows))
    most = Copying(0, 0, 0)
    for sharers, same_workers in groupby(sweeps.values(), _sharers):
        first, *later = same_workers
        for sweep in later:
            pss, anon = (
                sum(getattr(sweep.rows[key], column) - getattr(first.rows[key], column) for key in sharers)
                for column in ("pss_anon", "anon")
            )
            most = max(most, Copying(min(pss, pss - anon), sweep.time - first.time, len(sharers), sweep.time))
    return most if most.size >= max(64 * MIB, (evidence.peaks.job_memory or 0) / 8) else None


def _sharers(sweep: _Sweep) -> set[int]:
    """A short-lived helper must not look like a new set of workers."""
    return {
        key for key, row in sweep.rows.items() if (row.anon or 0) >= 16 * MIB and row.pss_anon is not None
    }
