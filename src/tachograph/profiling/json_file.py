"""A profile as JSON (docs/profiling.md)."""

from __future__ import annotations

import json
from dataclasses import asdict

from tachograph.diagnosis.verdict import line_of
from tachograph.profiling.report import ACCOUNT_FIELDS, ProfileReport


def as_json(report: ProfileReport) -> str:
    unit = report.kind.unit
    stacks = [
        {
            "node": part.profile.node,
            "pid": entry.pid,
            unit: entry.amount,
            "requested": entry.requested,
            "library": entry.library,
            "arena": entry.arena,
            "stack": [frame._asdict() for frame in entry.stack],
        }
        for part, entry in sorted(report.entries(), key=lambda pair: -pair[1].amount)
    ]
    content = {
        "run": report.run,
        "view": report.view,
        "exact": report.is_exact,
        "summary": report.summary,
        "time": report.time,
        "since": report.since,
        "seconds": report.seconds,
        unit: report.total,
        **(report.account or dict.fromkeys(ACCOUNT_FIELDS)),
        "notes": report.notes,
        "processes": [
            {"node": it.node, "pid": it.pid, "label": it.label, unit: it.amount} for it in report.processes
        ],
        "lines": [asdict(line_of(line, node)) for line, node in report.lines],
        "stacks": stacks,
    }
    return json.dumps(content, indent=2)
