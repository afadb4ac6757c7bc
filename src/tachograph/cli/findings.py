"""One check for `--on-finding`, in a process of its own: runs the hook for each finding not yet reported.

A recorder that outlives an upgrade still calls this module, so its path and its input must stay readable.
"""

from __future__ import annotations

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from tachograph.diagnosis.diagnose import diagnose
from tachograph.diagnosis.verdict import Finding
from tachograph.record import home, layout
from tachograph.record.run import StoredRun
from tachograph.recorder.on_exit import notify
from tachograph.system import linux, procfs

_KILL_FIRST = "1000"  # the highest oom_score_adj


def main() -> None:
    hook = json.load(sys.stdin)
    linux.close_all_except(0, 1, 2)
    with suppress(OSError):
        procfs.write("/proc/self/oom_score_adj", _KILL_FIRST)
    with suppress(OSError):
        os.chdir(hook["workdir"] or ".")
    run = StoredRun.open(Path(hook["run_folder"]))
    verdict = diagnose(run, run.recordings())
    with ThreadPoolExecutor() as pool:
        for finding in verdict.findings:
            if _claim(run.folder, finding):
                told = json.dumps(asdict(verdict) | {"new_finding": asdict(finding)}, indent=2)
                pool.submit(notify, hook["command"], told + "\n", flag="--on-finding")


def _claim(run_folder: Path, finding: Finding) -> bool:
    """Whether no check, on any node, has reported it. A possible one is reported again when it is sure."""
    folder = run_folder / layout.REPORTED
    home.make_folder(folder)
    try:
        if finding.possible and (folder / finding.kind).exists():
            return False
        (folder / (f"possibly-{finding.kind}" if finding.possible else finding.kind)).touch(
            0o600, exist_ok=False
        )
    except FileExistsError:
        return False
    return True
