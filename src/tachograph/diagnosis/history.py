"""What a verdict says of other runs: its earlier attempts, and the last of its name that succeeded."""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tachograph.common.errors import TachoError
from tachograph.diagnosis import changes
from tachograph.diagnosis.verdict import NO_FAILURE, EarlierAttempt, Provenance, Verdict
from tachograph.record import attempts, create, layout
from tachograph.record.events import JobExited
from tachograph.record.run import Recording, StoredRun

_MAX_RUNS_TRIED, _MAX_CHANGES = 10, 4


def with_history(verdict: Verdict, run: StoredRun, recording: Recording, with_command: bool) -> Verdict:
    found, attempt = changes.provenance_of(run, recording), attempts.read(run.folder) or attempts.Attempt()
    found = found if with_command else replace(found, command=None)
    facts = dict(verdict.evidence)
    if verdict.cause not in NO_FAILURE and (changed := _since_its_last_success(run, found)):
        facts["changed"] = changed
    if attempt.decision:
        facts["retry"] = attempt.decision + (f" See `tacho why {attempt.next}`." if attempt.next else "")
    earlier = [
        EarlierAttempt(it["run"], it["attempt"], it["cause"], it["summary"] if with_command else it["cause"])
        for it in attempt.earlier
    ]
    return replace(
        verdict, evidence=facts, provenance=found, attempt=attempt.number, earlier_attempts=earlier
    )


def _since_its_last_success(run: StoredRun, now: Provenance) -> str | None:
    for earlier in _namesakes(run)[:_MAX_RUNS_TRIED]:
        with suppress(TachoError, OSError):  # a damaged run shows nothing
            recordings = earlier.recordings()
            if recordings and all(
                isinstance(it.ending, JobExited) and it.ending.status == 0 for it in recordings
            ):
                return _row(earlier, changes.between(changes.provenance_of(earlier, recordings[0]), now), run)
    return None


def _row(earlier: StoredRun, found: list[changes.Change], run: StoredRun) -> str:
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(earlier.created_at))
    told = [it.text for it in found[:_MAX_CHANGES]] + (
        [f"{len(found) - _MAX_CHANGES} more"] if found[_MAX_CHANGES:] else []
    )
    what = "; ".join(told) or "nothing that is recorded"
    return f"Since it last succeeded, on {when}: {what}. See `tacho diff {earlier.id} {run.id}`."


def _namesakes(run: StoredRun) -> list[StoredRun]:
    """Its owner's earlier runs of that name, latest first. A name that tacho made up has none."""
    if run.name == create.default_name(run.id) or run.folder.parent.name != "runs":
        return []
    found, spelt = [], json.dumps(run.name).encode()
    with suppress(OSError), os.scandir(run.folder.parent) as entries:
        owner = run.folder.lstat().st_uid
        for entry in entries:
            with suppress(TachoError, OSError):
                # Most of a large store is passed over without being parsed.
                if entry.stat(follow_symlinks=False).st_uid == owner and spelt in _manifest(entry.path):
                    found.append(StoredRun.open(Path(entry.path)))
    earlier = (it for it in found if it.name == run.name and it.created_at < run.created_at)
    return sorted(earlier, key=lambda it: -it.created_at)


def _manifest(folder: str) -> bytes:
    with open(
        os.open(f"{folder}/{layout.MANIFEST}", os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb", 0
    ) as file:
        return file.read() or b""
