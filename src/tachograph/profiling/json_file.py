"""A profile as JSON (docs/profiling.md)."""

from __future__ import annotations

import json
from dataclasses import asdict

from tachograph.profiling.model import Account, Profile


def as_json(profile: Profile) -> str:
    account = profile.account
    stacks = [
        {
            "node": part.node,
            "pid": holding.pid,
            "bytes": holding.size,
            "requested": holding.bytes,
            "library": holding.library,
            "arena": holding.arena,
            "stack": [frame._asdict() for frame in holding.stack],
        }
        for part, holding in sorted(profile.holdings(), key=lambda pair: -pair[1].size)
    ]
    content = {
        "run": profile.run,
        "view": profile.view,
        "exact": profile.is_exact,
        "summary": profile.summary,
        "time": profile.time,
        "since": profile.since,
        "seconds": profile.seconds,
        "bytes": profile.total,
        **(account._asdict() if account else dict.fromkeys(Account._fields)),
        "notes": profile.notes,
        "processes": [process._asdict() for process in profile.processes],
        "lines": [asdict(line) for line in profile.lines],
        "stacks": stacks,
    }
    return json.dumps(content, indent=2)
