"""The totals of `tacho ls --by`."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any

from tachograph.diagnosis.verdict import NO_FAILURE

Row = dict[str, Any]

KEYS = "user", "node", "cause"

_MAX_CAUSES = 3


def totals(rows: list[Row], by: str) -> list[Row]:
    """Users with most idle GPU-hours first, nodes with most failures, and causes with most runs."""
    groups = defaultdict(list)
    for row in rows:
        for key in row["nodes"] if by == "node" else [row[by]]:
            groups[key].append(row)
    found = [{by: key, **_total(group, key if by == "node" else None)} for key, group in groups.items()]
    first = {"user": "idle_gpu_hours", "node": "failed", "cause": "runs"}[by]
    return sorted(found, key=lambda it: (-it[first], -it["runs"], it[by]))


def _total(rows: list[Row], node: str | None) -> Row:
    """A failure counts only against the node that its verdict is about, and not against the bystanders."""
    failed = [row["cause"] for row in rows if row["cause"] not in NO_FAILURE and node in (None, row["node"])]
    uses = [use for row in rows for name, use in row["gpu_hours_by_node"].items() if node in (None, name)]
    return {
        "runs": len(rows),
        "failed": len(failed),
        "gpu_hours": round(sum(use["held"] for use in uses), 4),
        "idle_gpu_hours": round(sum(use["idle"] for use in uses), 4),
        "failures": dict(Counter(failed).most_common()),
    }


def table(rows: list[Row], by: str) -> list[tuple[str, ...]]:
    cells = [(by.upper(), "RUNS", "FAILED", "GPU-HOURS", "IDLE", "FAILURES")]
    for it in totals(rows, by):
        held, idle = it["gpu_hours"], it["idle_gpu_hours"]
        use = (hours(held), f"{hours(idle)} ({idle / held:.0%})") if held else ("-", "-")
        causes = ", ".join(f"{count} {cause}" for cause, count in [*it["failures"].items()][:_MAX_CAUSES])
        cells.append((it[by], str(it["runs"]), str(it["failed"]), *use, causes))
    return [row[:-1] for row in cells] if by == "cause" else [*cells]


def hours(amount: float) -> str:
    return "<0.01" if 0 < amount < 0.01 else f"{amount:,.2f}"
