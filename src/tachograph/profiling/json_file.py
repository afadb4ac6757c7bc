"""A profile as JSON (docs/profiling.md)."""

from __future__ import annotations

import json
from dataclasses import asdict

from tachograph.analysis.profile.model import ProfileKind
from tachograph.diagnosis.verdict import gpu_line_of, line_of, place_of
from tachograph.profiling.report import ACCOUNT_FIELDS, ProfileReport


def as_json(report: ProfileReport) -> str:
    if report.kind is ProfileKind.TIME:
        return json.dumps(_of_time(report), indent=2)
    unit = report.kind.unit
    stacks = [
        {
            "node": part.profile.node,
            "pid": entry.pid,
            **({} if part.profile.device is None else {"device": part.profile.device}),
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
        "lines": _lines(report),
        "stacks": stacks,
    }
    return json.dumps(content, indent=2)


def _lines(report: ProfileReport) -> list[dict[str, object]]:
    if report.kind is not ProfileKind.GPU_MEMORY:
        return [asdict(line_of(line, node)) for line, node in report.lines]
    profiles = (part.profile for part in report.parts)
    lines = [gpu_line_of(line, it.node, it.device or 0) for it in profiles for line in it.lines]
    return [asdict(line) for line in sorted(lines, key=lambda line: -line.bytes)]


def _of_time(report: ProfileReport) -> dict[str, object]:
    phases = {(it.node, it.pid): it for it in report.phases}

    def rank(node: str, pid: int) -> int | None:
        return phases[node, pid].rank if (node, pid) in phases else None

    def amounts(nanoseconds: int) -> dict[str, float]:
        return {"seconds": round(nanoseconds / 1e9, 3), "share": round(nanoseconds / report.total, 4)}

    return {
        "run": report.run,
        "view": report.view,
        "summary": report.summary,
        "since": report.since,
        "time": report.time,
        "seconds": round(report.total / 1e9, 3),
        "notes": report.notes,
        "processes": [
            {"node": it.node, "pid": it.pid, "rank": rank(it.node, it.pid), "label": it.label}
            | amounts(it.amount)
            | {"phases": found and {phase: round(share, 4) for phase, share in found.shares.items()}}
            for it in report.processes
            for found in [phases.get((it.node, it.pid))]
        ],
        "lines": [
            asdict(place_of(node, line.stack, rank(node, line.pid), line.pid)) | amounts(line.amount)
            for line, node in report.lines
        ],
        "stacks": [
            {"node": part.profile.node, "pid": entry.pid, "state": entry.library or "running"}
            | amounts(entry.amount)
            | {"stack": [frame._asdict() for frame in entry.stack]}
            for part, entry in sorted(report.entries(), key=lambda pair: -pair[1].amount)
        ],
    }
